"""What moved a prediction, for any kind of model, found by taking parts away."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from clinray.cohorts.inputs import EXAMPLES
from clinray.decisions.calibration import EDGE
from clinray.encoder.pace import Pace
from clinray.models.interface import Model, answered
from clinray.models.settings import KindSettings
from clinray.records.lists import within_budget
from clinray.runtime.errors import UserError
from clinray.runtime.progress import log

# Where there is no full stop, a passage ends after about 300 characters.
SENTENCE = re.compile(r"\S.{0,300}?(?:[.!?](?=\s)|(?=\n)|$)|\S.{0,300}(?=\s)|\S{1,300}")
SHORTLIST = (3, 2)  # passages for the class, and against it
PASSAGES_IN_BRIEF = 3
REASONS_A_KIND = 5
CHARACTERS_AT_ONCE = 4_000_000

Example = dict[str, list[str]]
Place = tuple[int, int]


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


class Account(Protocol):
    """A model's account of one example. A `place` is a target, and the class spoken of."""

    @property
    def raw(self) -> np.ndarray: ...

    def reasons(self, place: Place) -> list[Reason]:
        """The strongest, for the class or against it."""

    def in_brief(self, place: Place) -> list[tuple[float, str]]:
        """For a reviewer: each line's effect, and what follows "For CLASS" in it."""

    def correct(self, corrections: Mapping[str, str]) -> None: ...


def account_of(settings: KindSettings, model: Model, example: Example) -> Account:
    if settings.has_concepts:
        from clinray.models.contributions import Case  # it brings torch

        return Case(model, example)
    return TakingAway(model, example)


def briefing_pace(settings: KindSettings, model: Model) -> Pace | None:
    """None where it would cost a server's call for every sentence."""
    if settings.has_concepts:
        return model.pace
    return None if model.pace.alone else model.pace.times(2 + sum(SHORTLIST))


class TakingAway:
    def __init__(self, model: Model, example: Example) -> None:
        self.model, self.example = model, example

    @property
    def raw(self) -> np.ndarray:
        return self._predict([self.example])

    def reasons(self, place: Place) -> list[Reason]:
        ids, notes = self.example["note_ids"], self.example["notes"]
        others = [{"notes": notes[:i] + notes[i + 1 :]} for i in range(len(notes))]
        effects = self._effects(place, others)
        by_kind = [
            [Reason("note", name, effect) for name, effect in zip(ids, effects, strict=True)],
            self._passages(place),
            self._names(place, "events", "event"),
            self._names(place, "static", "static"),
        ]
        return [reason for reasons in by_kind for reason in _strongest(reasons)]

    def in_brief(self, place: Place) -> list[tuple[float, str]]:
        return [(p.effect, f": {p.text}") for p in self._passages(place)[:PASSAGES_IN_BRIEF]]

    def correct(self, corrections: Mapping[str, str]) -> None:
        raise UserError("--correct changes a concept's answer, and this model has no concepts.")

    def _passages(self, place: Place) -> list[Reason]:
        """Each sentence is scored alone, which costs one pass however long the notes are. The most
        telling are then taken away, wherever they stand."""
        notes, spans = self.example["notes"], {}
        for name, note in zip(self.example["note_ids"], notes, strict=True):
            for sentence in SENTENCE.finditer(note):
                spans[sentence[0]] = (name, *sentence.span())
        texts = list(spans)
        nothing: Example = {name: [] for name in EXAMPLES.names}
        order = np.argsort(self._log_odds(place, [nothing | {"notes": [text]} for text in texts]))
        chosen = [texts[i] for i in sorted({*order[-SHORTLIST[0] :], *order[: SHORTLIST[1]]})]
        changes = [{"notes": [_without(text, note) for note in notes]} for text in chosen]
        return _strongest(
            Reason("passage", spans[text][0], effect, *spans[text][1:], text)
            for text, effect in zip(chosen, self._effects(place, changes), strict=True)
        )

    def _names(self, place: Place, column: str, kind: str) -> list[Reason]:
        items = self.example[column]
        names = list(dict.fromkeys(items))
        changes = [{column: [item for item in items if item != name]} for name in names]
        return list(map(partial(Reason, kind), names, self._effects(place, changes)))

    def _effects(self, place: Place, changes: list[dict[str, Any]]) -> list[float]:
        if not changes:
            return []
        # In one batch, the variants share the work on the chunks that they have in common.
        whole, *others = self._log_odds(place, [self.example | c for c in [{}, *changes]])
        return [whole - odds for odds in others]

    def _log_odds(self, place: Place, variants: list[Example]) -> list[float]:
        sizes = np.array([100 + sum(map(len, v["notes"] + v["events"])) for v in variants])
        odds = []
        for group in within_budget(sizes, CHARACTERS_AT_ONCE):
            p = self._predict([variants[i] for i in group])[:, *place].clip(EDGE, 1 - EDGE)
            odds += np.log(p / (1 - p)).tolist()
        return odds

    def _predict(self, examples: list[Example]) -> np.ndarray:
        if self.model.pace.alone and len(examples) > 1:
            log.info("Asking the server about %d versions of the example.", len(examples))
        raw = self.model.predict(self.model.prepare(pa.Table.from_pylist(examples, EXAMPLES)))
        return answered(raw)


def _without(sentence: str, note: str) -> str:
    if sentence not in note:
        return note
    return SENTENCE.sub(lambda found: "" if found[0] == sentence else found[0], note)


def _strongest(reasons: Iterable[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: -abs(reason.effect))[:REASONS_A_KIND]
