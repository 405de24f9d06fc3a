"""CLASSE GATOR as published (Kashyap et al. 2020): how it finds definitions."""

import re
from collections.abc import Iterator

from clinray.acronyms.definitions import Definition

MOST_ACRONYMS = 1500
FEWEST_ARTICLES = 10
ACRONYM = re.compile(r"\(([A-Za-z]{2,15})\)")
WORD = re.compile(r"[^\W_]+")
CHARACTERS_A_LETTER = 30


def published_definitions(text: str) -> Iterator[Definition]:
    """The L or L + 1 words before L letters in brackets."""
    for found in ACRONYM.finditer(text):
        letters = found[1].lower()
        reach = max(0, found.start() - CHARACTERS_A_LETTER * (len(letters) + 1))
        words = list(WORD.finditer(text, reach, found.start()))
        candidates = [words[-len(letters) :], words[-len(letters) - 1 :]]
        spelt = [c for c in candidates if "".join(word[0][0] for word in c).lower() == letters]
        for phrase in spelt or filter(None, (_holding(letters, c) for c in candidates)):
            start = phrase[0].start()
            yield Definition(found[1], text[start : phrase[-1].end()], start, found.end())
            break


def _holding(letters: str, words: list[re.Match[str]]) -> list[re.Match[str]]:
    """Without stop words, and from one with the first letter, if they have all in order."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = [word for word in words if word[0].lower() not in ENGLISH_STOP_WORDS]
    for place, word in enumerate(words):
        rest = iter("".join(later[0] for later in words[place:]).lower())
        if word[0][0].lower() == letters[0] and all(letter in rest for letter in letters):
            return words[place:]
    return []
