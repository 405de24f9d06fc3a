"""The concept bottleneck: a judge answers each concept, and a classifier sees only the answers."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import softmax

from clinray.cohorts.splits import draw
from clinray.concepts.annotator import NOTES_SAMPLED, Annotator
from clinray.concepts.lists import read_concepts
from clinray.concepts.server import Estimate, all_answered
from clinray.concepts.verdicts import ANSWERS, Failure, Verdict
from clinray.encoder.pace import Pace
from clinray.models.interface import Lesson
from clinray.models.settings import ConceptSettings
from clinray.models.weighing import Weighing
from clinray.records.lists import nest, unnest
from clinray.runtime.files import Location, files_under, open_parquet, parquet_bytes, publish
from clinray.runtime.spool import fetch, places_of

WEIGHTS, IMPORTANCE = "weighing.safetensors", "importance.json"
MOST_WEIGHED = 2000  # examples, for the importance
EXAMPLES_A_PART = 50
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
    """The first half: from examples to their answers."""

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
        verdicts, examples = (
            iter(self.annotator(notes.to_pylist()).verdicts),
            list[Findings | Failure](),
        )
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


class Bottleneck:
    def __init__(self, folder: Location) -> None:
        self.folder, self.answering = folder, Answering(Annotator.load(folder))
        self.pace, self.concepts = self.answering.pace, self.answering.annotator.config.concepts

    @staticmethod
    def fit(settings: ConceptSettings, lesson: Lesson, folder: Location) -> None:
        annotator = Annotator.build(settings, read_concepts(settings.concepts), folder, whole=True)
        annotator = annotator.fitted_to(partial(some_notes, lesson.index))
        annotator.save()
        answers = _answers_for(Answering(annotator), lesson)
        weighing = Weighing.fit(settings, answers, lesson.labels)
        weighing.save(folder / WEIGHTS)
        weighed = np.random.default_rng(0).permutation(answers)[:MOST_WEIGHED]
        total = squares = np.zeros(1)
        for effects in map(weighing.effects, weighed):
            total, squares = total + effects, squares + effects**2
        spread = np.sqrt((squares / len(weighed) - (total / len(weighed)) ** 2).clip(0))
        figures = {"importance": np.sign(total) * spread, "share": (answers > 0).mean(0)}
        (folder / IMPORTANCE).write_bytes(json.dumps(figures, default=np.ndarray.tolist).encode())

    @cached_property
    def weighing(self) -> Weighing:
        return Weighing.load(self.folder / WEIGHTS)

    def importance(self) -> tuple[np.ndarray, np.ndarray]:
        """(concepts, targets, classes): the signed spread of each concept's effect, which for one
        weight is that times the answer's spread. And the share of examples that have each."""
        figures = json.loads((self.folder / IMPORTANCE).read_bytes())
        return np.array(figures["importance"]), np.array(figures["share"])

    def prepare(self, examples: pa.Table) -> pa.Table:
        return self.answering.prepare(examples)

    def predict(self, features: pa.Table) -> np.ndarray:
        found = self.answering.findings(features)
        raw = self.probabilities(
            self.answering.answers([f if isinstance(f, dict) else {} for f in found])
        )
        raw[[isinstance(findings, Failure) for findings in found]] = np.nan
        return raw

    def estimate(self, index: pd.DataFrame) -> Estimate | None:
        return self.answering.estimate(index)

    def probabilities(self, answers: np.ndarray) -> np.ndarray:
        return softmax(self.weighing.logits(answers), axis=2)


def _answers_for(answering: Answering, lesson: Lesson) -> np.ndarray:
    """Judging is the long part, so its answers are kept beside the checkpoints as they come."""
    kept = (lesson.checkpoints or lesson.work / uuid.uuid4().hex) / answering.annotator.fingerprint
    known: dict[str, np.ndarray] = {}
    for name in files_under(kept, lambda name: not name.startswith(".")):
        rows = open_parquet(kept / name).read().to_pandas()
        known.update(zip(rows["input_hash"], rows["answers"], strict=True))
    due, waiting = lesson.index[~lesson.index["input_hash"].isin(list(known))], []
    for rows, answers in lesson.run_over(answering, due):
        known.update(zip(rows["input_hash"], answers, strict=True))
        waiting += list(rows["input_hash"])
        if len(waiting) >= EXAMPLES_A_PART:
            flat = pa.array(np.concatenate([known[name] for name in waiting]))
            lists = nest(flat, np.full(len(waiting), answers.shape[1]))
            table = pa.table({"input_hash": waiting, "answers": lists})
            publish(kept / f"{uuid.uuid4().hex}.parquet", parquet_bytes(table))
            waiting = []
    return np.stack([known[name] for name in lesson.index["input_hash"]])
