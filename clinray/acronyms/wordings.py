"""Whether two ways to write a long form mean the same."""

import math
import re
from functools import lru_cache

from rapidfuzz.distance import DamerauLevenshtein

from clinray.acronyms.spelling import SMALL_WORDS, SPELT

ALIKE_BELOW = 0.1  # twice the edit distance, over the sum of the lengths
# A few letters, which make another sense.
TELLING = re.compile(
    r"\d+|\b(?:[ivx]{1,4}|[a-z])\b|hyper|hypo|intra|inter|micro|macro|\bnon|\banti"
    r"|ureter|urethr|\ba[bd]duct|\b[ae]fferen"
)
PLURAL = re.compile(r"(?<=...)s$")
MOST_EXTRA_WORDS = 2
LONG_WORD = 6


def sense_key(sense: str) -> str:
    """Case, punctuation and plurals make no other sense."""
    plain = re.sub(r"['\u2019]s\b|\(s\)", "", sense.lower())
    return " ".join(PLURAL.sub("", word) for word in re.findall(r"[^\W_]+", plain))


def alike(one: str, other: str) -> bool:
    """Of keys: the published rule, which joins spellings."""
    most = math.ceil(ALIKE_BELOW * (len(one) + len(other)) / 2) - 1
    close = one.replace(" ", "") == other.replace(" ", "")
    close = close or DamerauLevenshtein.distance(one, other, score_cutoff=most) <= most
    return close and TELLING.findall(one) == TELLING.findall(other)


def reworded(one: str, other: str) -> bool:
    """Of keys: also in other forms of the same words, or with a word or two more, as "mean arterial
    blood pressure" is "mean arterial pressure"."""
    if alike(one, other):
        return True
    shorter, longer = sorted(map(_stems, (one, other)), key=len)
    extra = len(longer) - len(shorter)
    if not shorter or extra > min(MOST_EXTRA_WORDS, len(shorter) - 1):
        return False
    rest = iter(longer)
    in_order = all(any(_same_word(word, later) for later in rest) for word in shorter)
    return in_order and TELLING.findall(" ".join(shorter)) == TELLING.findall(" ".join(longer))


def _same_word(one: str, other: str) -> bool:
    if min(len(one), len(other)) < LONG_WORD:
        return one == other
    return DamerauLevenshtein.distance(one, other, score_cutoff=1) <= 1


@lru_cache(maxsize=2**16)
def _stems(key: str) -> list[str]:
    words = (word for word in key.split() if word not in SMALL_WORDS or len(word) == 1)
    return [SPELT.get(word) or stem(word) or word for word in words]  # the stem of "s" is empty


@lru_cache(maxsize=2**18)
def stem(word: str) -> str:
    from snowballstemmer.porter_stemmer import PorterStemmer

    return PorterStemmer().stemWord(word)  # it keeps state, so threads cannot share one
