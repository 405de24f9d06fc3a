"""Where a text defines an acronym: 'long form (LF)', 'LF (long form)', '(long form, LF)'."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from clinray.acronyms.spelling import WORD, first_word

LONGEST_ACRONYM = 15
LONGEST_SENSE = 160
QUOTES = " ,\"'\u2018\u2019\u201c\u201d"
# What stands in brackets, up to a semicolon or a comma as in "(CF; n = 12)", and what follows it.
ITEM = r"((?:[^()\[\]\n;,:]++|,(?! )|\([^\s()]{1,7}\)){1,9}+)"
BRACKETED = re.compile(
    rf"[(\[](?![\d\W]{{0,20}}?[)\];=])(?=(?:{ITEM})(?:[)\]:]|[;,] ?(?:{ITEM}[)\]])?))"
)
ACRONYM = re.compile(r"[^\W_](?:[\w/&+'.,\-\u2010-\u2013]|\(\S{1,7}\))*(?: [\w+\-]+){0,2}")
NO_ACRONYM = re.compile(
    r"(?i:(?:fig(?:ure)?|tab(?:le)?|ref|eq|box|panel|lane|day|week|group|step|type|stage|grade)"
    r"s?\b.*|e\.g\.?|i\.e\.?)"
    r"|[\W\d]+|\d+ .*|\d[\d.,\-\u2013]*[a-z/]+"  # an amount
    r"|i{1,3}|iv|vi{0,3}|[a-z]"  # a list's marker
    r"|.* \d*[.,]\d+|.* (?:19|20)\d\d"  # a statistic, or a citation
    r"|[a-z]{6,}(?: .*)?|[A-Z]?[a-z]{4,} [a-z]{4,}.*"  # plain words
)
# A name does not reach back past these, nor past another definition.
CLAUSE_END = re.compile(
    r".*(?:[.?!] (?=[A-Z])|[;\n=]|: |--|\u2014|\s[(\[](?![^()\[\]]*[)\]])|[)\]],|\) (?:and|or) )",
    re.DOTALL,
)
# A name such as anti-tumour factor starts with its whole first word.
REST_OF_WORD = re.compile(r"[^\s\"\u201c\u2018]*\Z")


class Definition(NamedTuple):
    """`start` and `end` span the whole phrase, brackets and all."""

    acronym: str
    sense: str
    start: int
    end: int


def find_definitions(text: str) -> Iterator[Definition]:
    known: dict[str, str] = {}  # an article defines many acronyms again, in the same words
    for found in BRACKETED.finditer(text):
        opening, end, inside = found.start(), found.end(1) + 1, found[1].strip(QUOTES)
        if _may_be_acronym(inside):
            before = text[max(0, opening - LONGEST_SENSE) : opening]
            again = inside in known and before.endswith(f" {known[inside]} ")
            start = len(before) - len(known[inside]) - 1 if again else _sense_in(before, inside)
            if start is not None:
                sense = known[inside] = before[start:].strip(QUOTES)
                yield Definition(inside, sense, opening - len(before) + start, end)
                continue
        if not 6 < len(inside) <= LONGEST_SENSE or not inside[:3].isalnum():
            continue
        after = (found[2] or "").strip()
        if after != after.lower() and _spells(inside, after):
            yield Definition(after, inside, opening + 1, found.end(2))
            continue
        words = text[max(0, opening - LONGEST_ACRONYM - 2) : opening].split()
        acronym = words[-1] if words and text[opening - 1] == " " else ""
        marked = acronym[1:] != acronym[1:].lower() or (acronym[:1].isupper() and len(acronym) < 6)
        if marked and _spells(inside, acronym):
            yield Definition(acronym, inside, opening - 1 - len(acronym), end)


def _spells(sense: str, acronym: str) -> bool:
    same_start = sense[0].lower() == acronym[0].lower()
    return same_start and _may_be_acronym(acronym) and _sense_in(sense, acronym) == 0


@lru_cache(maxsize=2**14)
def _may_be_acronym(form: str) -> bool:
    return len(form) <= LONGEST_ACRONYM and bool(
        ACRONYM.fullmatch(form) and not NO_ACRONYM.fullmatch(form)
    )


def _sense_in(before: str, acronym: str) -> int | None:
    """Where the long form starts in the text that ends with it."""
    clause = CLAUSE_END.match(before)
    edge = clause.end() if clause else 0
    words = WORD.findall(before, edge)[-2 * len(acronym) - 4 :]
    place = first_word(acronym, tuple(map(str.lower, words))) if words else None
    if place is None:
        return None
    start = len(before)
    for word in reversed(words[place:]):
        start = before.rfind(word, edge, start)
    start -= len(REST_OF_WORD.findall(before, max(edge, start - 20), start)[0])
    start += before[start] in "([" and before.count("(", start) > before.count(")", start)
    sense = before[start:].strip(QUOTES)
    whole = sense.count("(") == sense.count(")") and sense.count("[") == sense.count("]")
    repeats = acronym in sense and re.search(rf"(?<!\w){re.escape(acronym)}(?![a-z\d])", sense)
    return start if whole and len(sense) > len(acronym) + 1 and not repeats else None
