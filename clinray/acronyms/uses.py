"""From a text to one use of each acronym that it defines, with the definition out of sight."""

import hashlib
from collections.abc import Callable, Iterator

import pyarrow as pa

from clinray.acronyms.definitions import Definition, find_definitions

Use = tuple[str, str, str, str, str, int]
Finder = Callable[[str], Iterator[Definition]]

AROUND = 1000  # characters on each side
# `luck` is a hash of the article and the acronym, by which contexts are sampled.
USES = pa.schema(
    [
        *((n, pa.string()) for n in ("acronym", "sense", "article", "before", "after")),
        ("luck", pa.int64()),
    ]
)


def uses_in(article: str, text: str, finder: Finder = find_definitions) -> Iterator[Use]:
    """Rows of USES. An article's first definition of an acronym holds for all of it."""
    firsts: dict[str, tuple[str, int]] = {}
    pieces, size, done = [], 0, 0
    for acronym, sense, start, end in finder(text):
        if start >= done and len(one := singular(acronym)) > 1:
            size += start - done
            firsts.setdefault(one, (" ".join(sense.split()), size))
            pieces += [text[done:start], one]
            size, done = size + len(one), end
    plain = "".join([*pieces, text[done:]])
    for acronym, (sense, defined) in firsts.items():
        at = _next_use(plain, acronym, defined + len(acronym)) or defined
        sides = (
            plain[max(0, at - AROUND) : at],
            plain[at + len(acronym) : at + len(acronym) + AROUND],
        )
        before, after = (_without(sense.removesuffix("s"), side, acronym) for side in sides)
        digest = hashlib.sha256(f"{article}\0{acronym}".encode()).digest()
        yield acronym, sense, article, before, after, int.from_bytes(digest[:7])


def singular(acronym: str) -> str:
    return acronym[:-1] if acronym.endswith("s") and acronym[-3:-1].isupper() else acronym


def _next_use(text: str, acronym: str, start: int) -> int | None:
    while (at := text.find(acronym, start)) >= 0:
        start = at + len(acronym)
        if not text[at - 1].isalnum() and not text[start : start + 1].isalnum():
            return at
    return None


def _without(sense: str, text: str, acronym: str) -> str:
    """A pattern for each sense would take longer to compile than an article takes to read."""
    folded = text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "I").lower()
    sense, end = sense.lower(), len(text)
    while (at := folded.rfind(sense, 0, end)) >= 0:
        text, end = text[:at] + acronym + text[at + len(sense) :], at
    return text
