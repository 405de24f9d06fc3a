"""Which of the words before an acronym spell it.

Each letter is found in a word, in order. An initial is free, and every other way has a cost: a
letter from inside a word, a word that gives no letter, a letter that no word gives. The cheapest
reading wins, if it costs little for the acronym's length.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

SMALL_WORDS = frozenset(
    "a an and as at by de for from in into of on or s the to versus vs with".split()  # noqa: SIM905
)
# A name does not run across these.
VERBS = frozenset(
    "also are be been but can had has have is may not that than these they this was we were "  # noqa: SIM905
    "when where which while who".split()
)
NUMBERS = "i ii iii iv v vi", "one two three four five six", "first second third fourth fifth sixth"
SPELT = {word: str(n) for words in NUMBERS for n, word in enumerate(words.split(), 1)}
SPELT |= dict(zip("αβγδεκλ", "abgdekl", strict=True))
WORD = re.compile(r"[^\W\d_]+|\d+")

NEXT_LETTER, INNER_LETTER, NO_INITIAL = 0.1, 0.3, 0.9
SMALL_WORD, NUMBER, WORD_PASSED, LAST_WORD_PASSED, VERB = 0.15, 0.3, 0.9, 1.2, 2.0
PLURAL_UNUSED, DIGIT_UNUSED, LETTER_UNUSED = 0.2, 0.6, 1.9
ALLOWED, ALLOWED_A_LETTER = 0.35, 0.5


def first_word(acronym: str, words: Sequence[str]) -> int | None:
    """Where the long form starts among these lower-case words, which end with it."""
    letters, plural, budget = _letters_of(acronym)
    initials = "".join([word[0] for word in words])
    if initials.endswith(letters):
        return len(words) - len(letters)
    first = letters[0]
    any_word = first in "x0123456789" or first in SPELT.values()
    if first not in initials and not any_word:
        return None
    starts = [
        place
        for place, word in enumerate(words)
        if (word[0] == first or first in "x0123456789" or (any_word and SPELT.get(word) == first))
        and (word not in SMALL_WORDS or word in ("in", "a", "s"))
    ]
    # From the last word back: the least cost of leaving so many letters for the words before.
    costs, best = {len(letters): 0.0}, None
    for place in reversed(range(starts[0], len(words))) if starts else ():
        word, following = words[place], dict[int, float]()
        for left in range(max(costs), 1, -1):
            if left in costs and costs[left] + PLURAL_UNUSED < budget:
                _offer(costs, left - 1, costs[left] + _unused(letters, left, plural), budget)
        passed = _passed(word, place == len(words) - 1)
        for left, cost in costs.items():
            _offer(following, left, cost + passed, budget)
            last = letters[left - 1]
            for start in (
                reversed(range(left)) if last in word or last in ("x", SPELT.get(word)) else ()
            ):
                if (price := _given(letters[start:left], word)) is None:
                    break
                if start:
                    _offer(following, start, cost + price, budget)
                elif cost + price < budget and place in starts:
                    best, budget = place, cost + price
        if not (costs := following):
            break
    doubtful = best is None or budget >= DIGIT_UNUSED
    doubtful = doubtful and all(map(initials.__contains__, letters[: len(letters) - plural]))
    reordered = _reordered(letters[: len(letters) - plural], words) if doubtful else None
    return best if reordered is None else reordered


@lru_cache(maxsize=2**14)
def _letters_of(acronym: str) -> tuple[str, bool, float]:
    """Its letters and digits, whether the last makes a plural, and what a reading may cost."""
    letters = "".join(WORD.findall(acronym.lower()))
    plural = acronym.endswith("s") and acronym[:-1][-1:].isupper()
    return (
        letters,
        plural,
        ALLOWED + ALLOWED_A_LETTER * (len(letters) - plural) * (len(letters) > 1),
    )


def _offer(costs: dict[int, float], left: int, cost: float, budget: float) -> None:
    if cost < costs.get(left, budget):
        costs[left] = cost


def _unused(letters: str, left: int, plural: bool) -> float:
    if plural and left == len(letters):
        return PLURAL_UNUSED
    return DIGIT_UNUSED if letters[left - 1].isdigit() else LETTER_UNUSED


def _passed(word: str, last: bool) -> float:
    if word in VERBS or (last and word in SMALL_WORDS and len(word) > 1):
        return VERB
    if word in SMALL_WORDS:
        return SMALL_WORD
    if word.isdigit() or len(word) == 1:
        return NUMBER
    return LAST_WORD_PASSED if last else WORD_PASSED


@lru_cache(maxsize=2**16)
def _given(letters: str, word: str) -> float | None:
    """The cost of taking these letters from this word."""
    if SPELT.get(word) == letters:
        return 0
    initial = word[0] == letters[0] or (letters[0] == "x" and word.startswith(("ex", "cross")))
    cost, at = 0 if initial else NO_INITIAL, 0
    for letter in letters[initial:]:
        before, at = at, word.find(letter, at + 1)
        if at < 0:
            return None
        cost += NEXT_LETTER if at == before + 1 else INNER_LETTER
    return cost + VERB * (word in VERBS) + WORD_PASSED * (word in SMALL_WORDS and cost > 0)


def _reordered(letters: str, words: Sequence[str]) -> int | None:
    """The initials in another order, as in 'type 2 diabetes mellitus (DMT2)'."""
    places = [i for i, word in enumerate(words) if word not in SMALL_WORDS][-len(letters) :]
    same = len(letters) > 2 and sorted(words[i][0] for i in places) == sorted(letters)
    return places[0] if same else None
