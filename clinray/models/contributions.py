"""A concept model's own account of one case: each answer, its effect, and its quote."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from clinray.cohorts.inputs import EXAMPLES
from clinray.concepts.server import all_answered
from clinray.concepts.verdicts import ANSWERS
from clinray.models.bottleneck import Bottleneck
from clinray.models.expanding import Expanding
from clinray.models.explanations import Example, Place, Reason
from clinray.models.interface import Model
from clinray.runtime.errors import UserError, did_you_mean

CONCEPTS_IN_BRIEF = 12


class Case:
    def __init__(self, model: Model, example: Example) -> None:
        inner = model.model if isinstance(model, Expanding) else model
        assert isinstance(inner, Bottleneck)
        self.bottleneck = inner
        features = model.prepare(pa.Table.from_pylist([example], EXAMPLES))
        self.ids, self.notes = example["note_ids"], features["notes"][0].as_py()
        (self.findings,) = all_answered(self.bottleneck.answering.findings(features))
        (self.answers,) = self.bottleneck.answering.answers([self.findings])
        self.as_written = self.notes == example["notes"]  # or with acronyms spelt out
        self.corrected: set[int] = set()

    @property
    def raw(self) -> np.ndarray:
        return self.bottleneck.probabilities(self.answers[None])

    def correct(self, corrections: Mapping[str, str]) -> None:
        """Each key is a concept's statement, or a part of it that no other has."""
        statements = [concept.statement for concept in self.bottleneck.concepts]
        for name, answer in corrections.items():
            named = name.casefold().rstrip(".")
            exact = [
                n for n, c in enumerate(self.bottleneck.concepts) if c.finding.casefold() == named
            ]
            found = exact or [n for n, text in enumerate(statements) if named in text.casefold()]
            if len(found) != 1:
                cure = did_you_mean(name, [statements[n] for n in found] or statements)
                raise UserError(f"--correct: '{name}' fits {len(found)} concepts.{cure} Name one.")
            if answer.lower() not in ANSWERS:
                raise UserError(f"--correct: an answer is yes, uncertain or no, not '{answer}'.")
            self.answers[found[0]] = ANSWERS.index(answer.lower())
            self.corrected.add(found[0])

    def reasons(self, place: Place) -> list[Reason]:
        """Every concept that the notes mention or that was corrected, the strongest first."""
        effects, reasons = self.bottleneck.weighing.effects(self.answers)[:, *place], []
        for number in sorted({*self.findings, *self.corrected}, key=lambda n: -abs(effects[n])):
            why, quote = "corrected", dict[str, Any]()
            if number not in self.corrected:
                verdict, note = self.findings[number]
                why = str(verdict.reason)
                for start, end in verdict.quotes[:1]:
                    text = self.notes[note][start:end]
                    quote = {"note_id": self.ids[note], "text": text}
                    quote |= {"start": start, "end": end} if self.as_written else {}
            statement = self.bottleneck.concepts[number].statement
            effect, answer = float(effects[number]), ANSWERS[self.answers[number]]
            reasons.append(Reason("concept", statement, effect, answer=answer, why=why, **quote))
        return reasons

    def in_brief(self, place: Place) -> list[tuple[float, str]]:
        return [
            (r.effect, f" ({r.effect:+.2f}): {r.name} [{r.answer}]" + f' "{r.text}"' * bool(r.text))
            for r in self.reasons(place)[:CONCEPTS_IN_BRIEF]
            if r.effect
        ]
