"""Where a note uses an acronym, and the words around it."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from clinray.acronyms.uses import singular
from clinray.encoder.chunks import Chunker
from clinray.runtime.settings import Settings

# What de-identification leaves in MIMIC-III and in CASI.
HIDDEN = r"\[\*\*[^\]\n]{0,100}\*\*\]|_%#\w{1,40}#%_"
PART = r"[^\W_]+"
FORM = re.compile(rf"{HIDDEN}|((?:[^\W\d_]\.){{2,6}}+(?!\w)|{PART}(?:[&/.\-]{PART}){{0,2}})")
CAPITALS_BEFORE = re.compile(r"(?<!\w)([A-Z]+),? {1,2}\Z")
CAPITALS_AFTER = re.compile(r",? {1,2}([A-Z]{2,})(?!\w)")
BLANK = "_"
CHARACTERS_A_WORD = 14
MOSTLY = 9  # to one


class Spot(NamedTuple):
    start: int
    end: int
    key: str


@lru_cache(maxsize=2**16)
def key_of(acronym: str) -> str:
    """One for `T.I.D.` and `tid`, and one for `C&S`, `c/s` and `c_s`."""
    return re.sub(r"[&/_]", "_", re.sub(r"[.\s\-\u2010-\u2013]", "", acronym)).lower()


class Lexicon(Settings):
    """Keys. Those that are `loose` count in lower case too, and `words` are also plain English."""

    acronyms: frozenset[str]
    loose: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()

    def of_only(self, acronyms: frozenset[str]) -> "Lexicon":
        """Nothing is known of a new one, so it counts in capitals alone."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        words = self.words | (acronyms & ENGLISH_STOP_WORDS)
        return Lexicon(acronyms=acronyms, loose=self.loose, words=words)

    def spots(self, text: str, defined: frozenset[str] = frozenset()) -> Iterator[Spot]:
        """`defined` are keys that this text gives a sense itself."""
        for found in FORM.finditer(text):
            form = found[1]
            if not form or (form.isalpha() and form.islower() and form not in self.loose):
                continue
            if key := self._key(form, defined):
                spots = [Spot(*found.span(), key)]
            elif form.isalnum():
                continue
            else:
                parts = re.compile(PART).finditer(text, *found.span())
                spots = [Spot(*p.span(), k) for p in parts if (k := self._key(p[0], defined))]
            yield from (spot for spot in spots if not self._is_shouted(text, spot))

    def _key(self, form: str, defined: frozenset[str]) -> str | None:
        marked = form[1:] != form[1:].lower() or (form[0].isupper() and form[-1].isdigit())
        for key in (key_of(form), key_of(singular(form))):
            if len(key) > 1 and (key in self.acronyms or key in defined):
                dotted = form[1] == "." and form.replace(".", "").isalpha()
                return key if marked or dotted or key in self.loose else None
        return None

    def _is_shouted(self, text: str, spot: Spot) -> bool:
        """A word that is a heading, or stands among other words in capitals."""
        if spot.key not in self.words or not text[spot.start : spot.end].isalpha():
            return False
        neighbours = (
            CAPITALS_BEFORE.search(text, max(0, spot.start - 30), spot.start),
            CAPITALS_AFTER.match(text, spot.end),
        )
        keys = [found[1].lower() for found in neighbours if found and len(found[1]) > 1]
        among_words = any(key in self.words or key not in self.acronyms for key in keys)
        return among_words or text[spot.end : spot.end + 1] == ":"


def lexicon_of(spellings: pd.DataFrame, counts: Counter[str], chunker: Chunker | None) -> Lexicon:
    """`counts` has how often each spelling stood in the training text. A key is a plain word if it
    is long or is one token of the encoder, and is not nearly always written in capitals."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    keys = {key for key in spellings["acronym"] if key.isalpha()}
    lower = {k for k in keys if len(k) > 2 and counts[k] * MOSTLY >= counts[k.upper()]}
    known = chunker.knows(lower) if chunker else lower
    words = (keys & ENGLISH_STOP_WORDS) | known | {key for key in lower if len(key) > 4}
    forms = spellings["form"]
    unmarked = (forms.str.islower() & spellings["supplied"]) | forms.str.fullmatch("[A-Z][a-z]+")
    loose = frozenset(spellings["acronym"][unmarked]) - words
    return Lexicon(acronyms=frozenset(spellings["acronym"]), loose=loose, words=frozenset(words))


def reach_of(words: int) -> int:
    return words * CHARACTERS_A_WORD


def contexts_of(places: pd.DataFrame, words: int) -> list[str]:
    return [context(*place, words) for place in zip(places["before"], places["after"], strict=True)]


def sides(text: str, start: int, end: int, words: int) -> tuple[str, str]:
    """At least so many words before and after, in all but the oddest text."""
    reach = reach_of(words)
    return text[max(0, start - reach) : start], text[end : end + reach]


def context(before: str, after: str, words: int) -> str:
    """The acronym is left out. With it in sight, a model learns its usual sense and not the words
    around it."""
    before, after = (re.sub(HIDDEN, " ", side) for side in (before, after))
    return " ".join([*before.split()[-words:], BLANK, *after.split()[:words]])
