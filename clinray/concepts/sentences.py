"""A note's sentences. Lines are often wrapped, so a line's end is not always a sentence's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

LONGEST = 600  # characters
END = re.compile(r"[.!?](?=[\s,]|[A-Z][a-z])|\n")
ABBREVIATED = re.compile(r"(?i)(?:\b(?:dr|mrs?|vs|approx|st)|\.[a-z]|^\W*\w{1,2})\Z")
UNFINISHED = re.compile(
    r"(?i)(?:[,:(/]|\b(?:an?|and|by|for|in|into|is|not?|of|or|the|to|with))\s*\Z"
)
NEXT = re.compile(r"[ \t]*(\S?)")
HEADING = re.compile(r"([A-Za-z][A-Za-z /&]{1,40}):")
FAMILY = re.compile(r"(?i)\bfamily\b(?! (?:meeting|practice|physician|doctor))|^fhx?$")
OF_A_RELATIVE = re.compile(r"(?i)(?:\w+ )?(?:mother|father|sister|brother|sibling|parent|son)s?$")
TRIMMED = re.compile(r"[^\s,].*\S|[^\s,]", re.DOTALL)
PIECE = re.compile(rf"\S.{{0,{LONGEST}}}(?=\s|\Z)|\S{{1,{LONGEST}}}", re.DOTALL)
WORD = re.compile(r"[^\W\d_]{2}|[^\W\d_]\d")


class Sentence(NamedTuple):
    start: int
    end: int
    family: bool  # it stands under a heading such as Family history


def sentences_of(note: str) -> list[Sentence]:
    sentences, family = list[Sentence](), False
    for start, end in _spans(note):
        heading = HEADING.match(note, start, end)
        if heading and not (family and OF_A_RELATIVE.match(heading[1])):
            family = bool(FAMILY.search(heading[1]))
        elif sentences and note.count("\n", sentences[-1].end, start) > 1:
            family = False
        if (found := TRIMMED.search(note, start, end)) and WORD.search(note, start, end):
            pieces = PIECE.finditer(note, *found.span())
            sentences += [Sentence(*piece.span(), family) for piece in pieces]
    return sentences


def _spans(note: str) -> Iterator[tuple[int, int]]:
    start = 0
    for mark in END.finditer(note):
        before = note[max(start, mark.start() - 12) : mark.start()]
        if mark[0] == "\n":
            following = NEXT.match(note, mark.end())
            assert following is not None
            is_heading = HEADING.match(note, following.start(1))
            wrapped = following[1].islower() or (following[1] and UNFINISHED.search(before))
            if wrapped and not is_heading:
                continue
        elif mark[0] == "." and ABBREVIATED.search(before):
            continue
        yield from _from_its_first_word(note, start, mark.end())
        start = mark.end()
    yield from _from_its_first_word(note, start, len(note))


def _from_its_first_word(note: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if found := TRIMMED.search(note, start, end):
        yield found.span()
