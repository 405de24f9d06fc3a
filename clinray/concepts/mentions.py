"""Where a sentence holds a concept word for word, but for case, articles and plurals."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from clinray.concepts.lists import Concept

WORD = re.compile(r"[^\W_]+")
PASSED_OVER = frozenset(["a", "an", "the", "his", "her", "their"])
# British spellings, and plurals.
VARYING = re.compile(r"(?<=\w\wo)u(?=r)|[ao](?=e[a-z]{2})|(?<=\w\w[^su\d])s$")
INDEXED_LETTERS = 2


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return VARYING.sub("", word.lower())


@lru_cache(maxsize=2**12)
def _words(sentence: str) -> list[tuple[str, int, int]]:
    found = ((_stem(word[0]), *word.span()) for word in WORD.finditer(sentence))
    return [word for word in found if word[0] not in PASSED_OVER]


@lru_cache(maxsize=2**14)
def _phrases(concept: Concept) -> list[tuple[tuple[str, ...], bool, str]]:
    """Each phrase's words, whether the last may run on, and its letters if it is an acronym."""
    phrases = []
    for phrase in (concept.finding, *concept.wordings):
        words = [_stem(word) for word in WORD.findall(phrase)]
        # The A of "hepatitis A" is no article.
        if words and words[-1] not in PASSED_OVER:
            acronym = phrase.lower() if phrase.isalpha() and phrase.isupper() else ""
            kept = tuple(word for word in words if word not in PASSED_OVER)
            phrases.append((kept, phrase.endswith("*"), acronym))
    return phrases


def mentions(sentence: str, concept: Concept) -> Iterator[tuple[int, int]]:
    words = _words(sentence)
    stems = tuple(word[0] for word in words)
    for phrase, runs_on, acronym in _phrases(concept):
        for first, at in enumerate(range(len(phrase) - 1, len(stems))):
            fits = stems[at].startswith(phrase[-1]) if runs_on else stems[at] == phrase[-1]
            if fits and stems[first:at] == phrase[:-1] and stems[first - 1 : first] != ("non",):
                start, end = words[first][1], words[at][2]
                if sentence[start:end].lower().startswith(acronym):  # an aid is not AIDS
                    yield start, end


class Index:
    """Finds a sentence's concepts without trying them all."""

    def __init__(self, concepts: Sequence[Concept]) -> None:
        self.concepts = concepts
        self.by_word: dict[str, set[int]] = defaultdict(set)
        self.by_start: dict[str, set[int]] = defaultdict(set)
        for number, concept in enumerate(concepts):
            for phrase, runs_on, _ in _phrases(concept):
                if whole := phrase[: len(phrase) - runs_on]:
                    self.by_word[max(whole, key=len)].add(number)
                else:
                    self.by_start[phrase[0][:INDEXED_LETTERS]].add(number)

    def __call__(self, sentence: str) -> list[int]:
        likely = set[int]()
        for stem, _, _ in _words(sentence):
            starts = (self.by_start.get(stem[: n + 1], ()) for n in range(INDEXED_LETTERS))
            likely.update(self.by_word.get(stem, ()), *starts)
        return [n for n in likely if any(mentions(sentence, self.concepts[n]))]
