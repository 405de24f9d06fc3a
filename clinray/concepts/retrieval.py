"""Choosing the few sentences of a note that a judge need read for each concept."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from clinray.concepts.lists import Concept
from clinray.concepts.mentions import Index
from clinray.concepts.sentences import Sentence, sentences_of
from clinray.concepts.settings import RetrievalSettings
from clinray.concepts.verdicts import Question
from clinray.encoder.texts import TextEncoder
from clinray.runtime.files import Location


class Retriever:
    def __init__(
        self, folder: Location, settings: RetrievalSettings, concepts: Sequence[Concept]
    ) -> None:
        self.folder, self.settings, self.concepts = folder, settings, concepts
        self.index = Index(concepts)

    @cached_property
    def encode(self) -> TextEncoder:
        return TextEncoder(self.folder)

    @cached_property
    def queries(self) -> np.ndarray:
        """(2, concepts, width): the finding alone, and with its definition."""
        findings = [concept.finding for concept in self.concepts]
        defined = [
            f"{c.finding}: {c.definition}" if c.definition else c.finding for c in self.concepts
        ]
        vectors = self.encode.unit([self.settings.prefix + text for text in findings + defined])
        return vectors.reshape(2, len(self.concepts), -1)

    def closeness(self, notes: Sequence[str]) -> Iterator[tuple[list[Sentence], np.ndarray]]:
        """For each note its sentences, and the cosine of the passage that each begins to each
        concept."""
        by_note, width = list(map(sentences_of, notes)), self.settings.sentences
        passages = [
            " ".join(note[sentence.start : last.end].split())
            for note, sentences in zip(notes, by_note, strict=True)
            for n, sentence in enumerate(sentences)
            for last in sentences[n : n + width][-1:]
        ]
        if not passages:
            yield from ((s, np.ones((len(s), len(self.concepts)))) for s in by_note)
            return
        codes, distinct = pd.factorize(pd.Series(passages, dtype=object))
        vectors, start = self.encode.unit(distinct.tolist()), 0
        for sentences in by_note:
            own = vectors[codes[start : start + len(sentences)]]
            yield sentences, (own @ self.queries.mT).mean(0)
            start += len(sentences)

    def questions(
        self,
        note: str,
        sentences: list[Sentence],
        closeness: np.ndarray,
        thresholds: np.ndarray,
        only: int | None = None,
    ) -> dict[int, Question]:
        """By concept. A sentence that holds one word for word is always among them."""
        settings, chosen = self.settings, defaultdict[int, list[int]](list)
        for place, sentence in enumerate(sentences):
            for number in self.index(note[sentence.start : sentence.end]):
                chosen[number].append(place)
        close = (closeness >= thresholds) | (settings.rule == "none")
        most = None if settings.rule == "none" else settings.most_passages
        for number in np.flatnonzero(close.any(0)).tolist() if only is None else [only]:
            closest = np.argsort(-closeness[:, number], kind="stable")[:most]
            for first in closest[close[closest, number]]:
                chosen[number] += range(first, min(len(sentences), first + settings.sentences))
        return {
            n: Question(
                note,
                self.concepts[n],
                {sentences[s]: closeness[s, n] for s in chosen[n]},
                len(sentences),
            )
            for n in sorted(chosen)
        }


def thresholds_for(closest: np.ndarray, shares: np.ndarray) -> list[float]:
    """For each concept, the cosine that its share of the notes reach. `closest` is (notes,
    concepts), and a share of none still lets the closest note through."""
    pairs = zip(closest.T, shares, strict=True)
    return [float(np.quantile(cosines, 1 - share, method="higher")) for cosines, share in pairs]
