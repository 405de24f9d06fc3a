"""What moved a prediction, for any kind of model, found by taking parts away."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from clinray.cohorts.inputs import EXAMPLES
from clinray.decisions.calibration import EDGE
from clinray.models.interface import Model

SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|(?=\n)|$)")
NOTES_SEARCHED = 3
SPANS_A_ROUND = 6
REASONS_A_KIND = 5
VARIANTS_AT_ONCE = 64

Example = dict[str, list[str]]


@dataclass(frozen=True)
class Reason:
    """`effect` is how far the class's log-odds fall without it. A passage's `start` and `end` are
    offsets into the note as the model saw it."""

    kind: str  # note, passage, event or static
    name: str  # the note's id, the event, or the static value
    effect: float
    start: int | None = None
    end: int | None = None
    text: str | None = None


class Explainer:
    def __init__(self, model: Model, example: Example, target: int, called: int) -> None:
        self.model, self.example, self.place = model, example, (target, called)
        self.whole = self._log_odds([example])[0]

    def reasons(self) -> list[Reason]:
        """The strongest of each kind, for the class or against it."""
        ids, notes = self.example["note_ids"], self.example["notes"]
        effects = self._effects([{"notes": notes[:i] + notes[i + 1 :]} for i in range(len(notes))])
        strongest = np.argsort(-np.abs(effects))
        by_kind = [
            [Reason("note", ids[i], effects[i]) for i in strongest],
            [
                self._passage(i, np.sign(effects[i]) if len(notes) > 1 else 1)
                for i in strongest[:NOTES_SEARCHED]
            ],
            self._names("events", "event"),
            self._names("static", "static"),
        ]
        return [
            reason
            for reasons in by_kind
            for reason in sorted(reasons, key=lambda r: -abs(r.effect))[:REASONS_A_KIND]
        ]

    def _names(self, column: str, kind: str) -> list[Reason]:
        items = self.example[column]
        names = list(dict.fromkeys(items))
        effects = self._effects([{column: [x for x in items if x != name]} for name in names])
        return [Reason(kind, name, effect) for name, effect in zip(names, effects, strict=True)]

    def _passage(self, note: int, direction: float) -> Reason:
        """Narrow the note down to one sentence, in rounds, so that a long one costs little more."""
        notes = self.example["notes"]
        text = notes[note]
        spans = np.array([sentence.span() for sentence in SENTENCE.finditer(text)])
        while True:
            groups = np.array_split(spans, min(SPANS_A_ROUND, len(spans)))
            shortened = [text[: group[0, 0]] + text[group[-1, 1] :] for group in groups]
            effects = self._effects(
                [{"notes": [*notes[:note], s, *notes[note + 1 :]]} for s in shortened]
            )
            best = int(np.argmax(direction * np.array(effects)))
            if len(spans := groups[best]) == 1:
                start, end = spans[0].tolist()
                name = self.example["note_ids"][note]
                return Reason("passage", name, effects[best], start, end, text[start:end])

    def _effects(self, changes: list[dict[str, Any]]) -> list[float]:
        return [self.whole - odds for odds in self._log_odds([self.example | c for c in changes])]

    def _log_odds(self, variants: list[Example]) -> list[float]:
        odds = []
        for start in range(0, len(variants), VARIANTS_AT_ONCE):
            table = pa.Table.from_pylist(variants[start : start + VARIANTS_AT_ONCE], EXAMPLES)
            p = self.model.predict(self.model.prepare(table))[:, *self.place].clip(EDGE, 1 - EDGE)
            odds += np.log(p / (1 - p)).tolist()
        return odds
