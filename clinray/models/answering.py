"""The first half of a concept model: from examples to each concept's answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.splits import draw
from clinray.concepts.annotator import NOTES_SAMPLED, Annotator
from clinray.concepts.server import Estimate, all_answered
from clinray.concepts.verdicts import ANSWERS, Failure, Verdict
from clinray.encoder.pace import Pace
from clinray.records.lists import unnest
from clinray.runtime.spool import fetch, places_of

LOCAL_PACE = Pace(core=5_000, gpu=500_000)
SERVER_PACE = Pace(core=20_000, alone=True)  # one process, so that its concurrency is the bound

Findings = dict[int, tuple[Verdict, int]]  # by concept, with the place of the note


def judging_pace(annotator: Annotator) -> Pace:
    return SERVER_PACE if annotator.config.judge.url else LOCAL_PACE


def some_notes(index: pd.DataFrame, count: int) -> list[str]:
    """The same ones in every run."""
    rows = index.iloc[np.argsort(draw(index["input_hash"], "sample"))[:count]]
    return unnest(fetch(places_of(rows))["notes"])[0].to_pylist()[:count] if len(rows) else []


@dataclass(frozen=True, repr=False)
class Answering:
    annotator: Annotator

    @property
    def pace(self) -> Pace:
        return judging_pace(self.annotator)

    def prepare(self, examples: pa.Table) -> pa.Table:
        return pa.table(
            {"notes": examples["notes"], "tokens_dropped": np.zeros(len(examples), int)}
        )

    def estimate(self, index: pd.DataFrame) -> Estimate | None:
        notes = some_notes(index, NOTES_SAMPLED) if self.pace.alone else []
        return self.annotator.estimate(notes, int(index["characters"].sum()))

    def predict(self, features: pa.Table) -> np.ndarray:
        return self.answers(all_answered(self.findings(features)))

    def findings(self, features: pa.Table) -> list[Findings | Failure]:
        """Of an example's notes, the strongest finding counts, and of those the latest."""
        notes, each = unnest(features["notes"])
        verdicts = iter(self.annotator(notes.to_pylist()).verdicts)
        examples: list[Findings | Failure] = []
        for count in each:
            every = [(n, v, place) for place in range(count) for n, v in next(verdicts).items()]
            found = [(n, v, place) for n, v, place in every if isinstance(v, Verdict)]
            found.sort(key=lambda finding: -finding[1].reason.rank)
            failures = [v for _, v, _ in every if isinstance(v, Failure)]
            examples.append(failures[0] if failures else {n: (v, place) for n, v, place in found})
        return examples

    def answers(self, examples: Sequence[Findings]) -> np.ndarray:
        answers = np.zeros((len(examples), len(self.annotator.config.concepts)), np.int8)
        for row, findings in zip(answers, examples, strict=True):
            row[list(findings)] = [
                ANSWERS.index(verdict.answer) for verdict, _ in findings.values()
            ]
        return answers
