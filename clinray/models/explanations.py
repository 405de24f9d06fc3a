"""What moved a prediction, for any kind of model, found by taking parts away."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from clinray.cohorts.inputs import EXAMPLES
from clinray.decisions.calibration import EDGE
from clinray.models.interface import Model
from clinray.records.lists import within_budget

# Where there is no full stop, a passage ends after about 300 characters.
SENTENCE = re.compile(r"\S.{0,300}?(?:[.!?](?=\s)|(?=\n)|$)|\S.{0,300}(?=\s)|\S{1,300}")
SHORTLIST = (3, 2)  # passages for the class, and against it
PASSES = 2 + sum(SHORTLIST)  # over an example's text, to find its passages
REASONS_A_KIND = 5
CHARACTERS_AT_ONCE = 4_000_000

Example = dict[str, list[str]]


@dataclass(frozen=True)
class Reason:
    """`effect` is how far the class's log-odds fall without it. A passage's `start` and `end` are
    offsets into the note as the model saw it."""

    kind: str  # note, passage, event, static or concept
    name: str  # the note's id, the event, the static value, or the statement
    effect: float
    start: int | None = None
    end: int | None = None
    text: str | None = None
    # Of a concept.
    answer: str | None = None
    why: str | None = None
    note_id: str | None = None


class Explainer:
    def __init__(self, model: Model, example: Example, target: int, called: int) -> None:
        self.model, self.example, self.place = model, example, (target, called)

    def reasons(self) -> list[Reason]:
        """The strongest of each kind, for the class or against it."""
        ids, notes = self.example["note_ids"], self.example["notes"]
        effects = self._effects([{"notes": notes[:i] + notes[i + 1 :]} for i in range(len(notes))])
        by_kind = [
            [Reason("note", name, effect) for name, effect in zip(ids, effects, strict=True)],
            self.passages(),
            self._names("events", "event"),
            self._names("static", "static"),
        ]
        return [reason for reasons in by_kind for reason in _strongest(reasons)]

    def passages(self) -> list[Reason]:
        """Each sentence is scored alone, which costs one pass however long the notes are. The most
        telling are then taken away, wherever they stand."""
        notes, places = self.example["notes"], {}
        for name, note in zip(self.example["note_ids"], notes, strict=True):
            for sentence in SENTENCE.finditer(note):
                places[sentence[0]] = (name, *sentence.span())
        texts = list(places)
        nothing: Example = {name: [] for name in EXAMPLES.names}
        order = np.argsort(self._log_odds([nothing | {"notes": [text]} for text in texts]))
        chosen = [texts[i] for i in sorted({*order[-SHORTLIST[0] :], *order[: SHORTLIST[1]]})]
        effects = self._effects([{"notes": [_without(t, note) for note in notes]} for t in chosen])
        return _strongest(
            Reason("passage", places[text][0], effect, *places[text][1:], text)
            for text, effect in zip(chosen, effects, strict=True)
        )

    def _names(self, column: str, kind: str) -> list[Reason]:
        items = self.example[column]
        names = list(dict.fromkeys(items))
        effects = self._effects([{column: [x for x in items if x != name]} for name in names])
        return [Reason(kind, name, effect) for name, effect in zip(names, effects, strict=True)]

    def _effects(self, changes: list[dict[str, Any]]) -> list[float]:
        if not changes:
            return []
        # In one batch, the variants share the work on the chunks that they have in common.
        whole, *others = self._log_odds([self.example | change for change in [{}, *changes]])
        return [whole - odds for odds in others]

    def _log_odds(self, variants: list[Example]) -> list[float]:
        sizes = np.array([100 + sum(map(len, v["notes"] + v["events"])) for v in variants])
        odds = []
        for group in within_budget(sizes, CHARACTERS_AT_ONCE):
            table = pa.Table.from_pylist([variants[i] for i in group], EXAMPLES)
            p = self.model.predict(self.model.prepare(table))[:, *self.place].clip(EDGE, 1 - EDGE)
            odds += np.log(p / (1 - p)).tolist()
        return odds


def _without(sentence: str, note: str) -> str:
    if sentence not in note:
        return note
    return SENTENCE.sub(lambda found: "" if found[0] == sentence else found[0], note)


def _strongest(reasons: Iterable[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: -abs(reason.effect))[:REASONS_A_KIND]
