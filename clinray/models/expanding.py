"""Acronyms spelt out before a model reads the notes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.acronyms.expander import Expander
from clinray.acronyms.lesson import ENCODER
from clinray.cohorts.words import has_word
from clinray.encoder.pace import Pace, pace_of
from clinray.models.interface import Estimating, Model, Reusing
from clinray.records.lists import nest, unnest
from clinray.records.schemas import TEXT

SPOTTING_PACE = Pace(core=1e6)


def expanding_pace(expander: Expander) -> Pace:
    """The contexts of a note's acronyms are about as long together as the note."""
    encoder = expander.folder / ENCODER
    return SPOTTING_PACE if expander.config.kind == "logistic" else pace_of(encoder)


@dataclass(frozen=True, repr=False)
class Speller:
    """Writes `CHF (congestive heart failure)` where the expander is sure, unless that brings
    back a word that the task masks."""

    expander: Expander
    masked: tuple[str, ...]

    def __call__(self, examples: pa.Table) -> pa.Table:
        notes, each = unnest(examples["notes"])
        texts = notes.to_pylist()
        uses = self.expander(texts)
        uses = uses[~uses["needs_review"] & (uses["defined"] == "")]
        if self.masked and len(uses):
            uses = uses[~has_word(pa.array(uses["sense"].tolist(), TEXT), self.masked)]
        for note, found in uses.groupby("note"):
            text, ends = texts[note], [0, *found["end"]]
            spelt = zip(ends, ends[1:], found["sense"], strict=False)
            texts[note] = "".join(f"{text[a:b]} ({s})" for a, b, s in spelt) + text[ends[-1] :]
        place = examples.column_names.index("notes")
        return examples.set_column(place, "notes", nest(pa.array(texts, TEXT), each))


@dataclass(frozen=True, repr=False)
class Expanding:
    """A fitted model, with the step that its training examples went through."""

    model: Model
    speller: Speller

    @property
    def pace(self) -> Pace:
        ours = expanding_pace(self.speller.expander)
        return replace(ours.then(self.model.pace), prepares_with_network=bool(ours.gpu))

    def estimate(self, index: pd.DataFrame) -> object:
        return self.model.estimate(index) if isinstance(self.model, Estimating) else None

    def prepare(self, examples: pa.Table) -> pa.Table:
        return self.model.prepare(self.speller(examples))

    def predict(self, features: pa.Table) -> np.ndarray:
        return self.model.predict(features)

    def predict_reusing(
        self, features: pa.Table, known: pa.Table | None
    ) -> tuple[np.ndarray, pa.Table | None]:
        if isinstance(self.model, Reusing):
            return self.model.predict_reusing(features, known)
        return self.predict(features), None
