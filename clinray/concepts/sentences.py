"""A note's sentences. Lines are often wrapped, so a line's end is not always a sentence's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clinray.concepts.lists import KIN

LONGEST = 600  # characters
END = re.compile(r"[.!?](?=[\s,]|[A-Z][a-z])|\n")
TITLE = re.compile(r"(?i)(?:\b(?:dr|mrs?|vs|approx|st)|^\W*\w{1,2})\Z")
# These end a sentence only before a capital, as in "C. diff" and "b.i.d. with food".
SHORTENED = re.compile(r"(?:\b[A-Z]|\.[a-z])\Z")
UNFINISHED = re.compile(
    r"(?i)(?:[,:(/]|\b(?:an?|and|by|denies|for|in|into|is|no[rt]?|of|or|the|to|with(?:out)?))\s*\Z"
)
NEXT = re.compile(r"[ \t]*(\S?)")
ANSWER = re.compile(
    r"(?i)\s{0,9}(?:yes|no|none|absent|not identified|not present)[ \t]*(?:[.\r\n]|\Z)"
)
HEADING = re.compile(r"([A-Za-z][A-Za-z /&]{1,40}):")
BARE_HEADING = re.compile(r"(?:([A-Za-z][A-Za-z /&]{1,40}):|([A-Z][A-Z /&]{3,40}))[\s,]*")
FAMILY = re.compile(r"(?i)(?:\w+ )?family(?: medical)?(?: history| hx)?|fhx?")
OF_A_RELATIVE = re.compile(rf"(?i)(?:\w+ )?(?:{KIN})")
OF_THE_PATIENT = re.compile(r"(?i)(?:the )?patient (?!reports|states|says|denies)")
TRIMMED = re.compile(r"[^\s,].*\S|[^\s,]", re.DOTALL)
PIECE = re.compile(rf"\S.{{0,{LONGEST}}}(?=\s|\Z)|\S{{1,{LONGEST}}}", re.DOTALL)
WORD = re.compile(r"[^\W\d_]{2}|[^\W\d_]\d")


class Sentence(NamedTuple):
    start: int
    end: int
    family: bool  # it stands under a heading such as Family history


def sentences_of(note: str) -> list[Sentence]:
    sentences, family, last, was_bare = list[Sentence](), False, 0, False
    for start, end in _spans(note):
        bare = BARE_HEADING.fullmatch(note, start, end)
        heading = HEADING.match(note, start, end) or bare
        name = heading[heading.lastindex or 1].strip() if heading else ""
        if heading and not (family and OF_A_RELATIVE.fullmatch(name)):
            family = bool(FAMILY.fullmatch(name))
        elif OF_THE_PATIENT.match(note, start) or (
            note.count("\n", last, start) > 1 and not was_bare
        ):
            family = False
        if WORD.search(note, start, end):
            sentences += [
                Sentence(*piece.span(), family) for piece in PIECE.finditer(note, start, end)
            ]
        last, was_bare = end, bool(bare)
    return sentences


def _spans(note: str) -> Iterator[tuple[int, int]]:
    start = 0
    for mark in END.finditer(note):
        if not _runs_on(note, note[max(start, mark.start() - 12) : mark.start()], mark):
            yield from _from_its_first_word(note, start, mark.end())
            start = mark.end()
    yield from _from_its_first_word(note, start, len(note))


def _runs_on(note: str, before: str, mark: re.Match[str]) -> bool:
    following = NEXT.match(note, mark.end())
    assert following is not None
    if (before + mark[0]).rstrip().endswith((":", "?")) and ANSWER.match(note, mark.end()):
        return True
    if mark[0] == "\n":
        wrapped = following[1].islower() or (following[1] and UNFINISHED.search(before))
        return bool(wrapped) and not HEADING.match(note, following.start(1))
    shortened = SHORTENED.search(before) and not following[1].isupper()
    return mark[0] == "." and bool(shortened or TITLE.search(before))


def _from_its_first_word(note: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if found := TRIMMED.search(note, start, end):
        yield found.span()
