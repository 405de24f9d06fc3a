"""The concept bottleneck: a judge answers each concept, and a classifier sees only the answers."""

import json
import uuid
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import softmax

from clinray.cohorts.labels import Targets
from clinray.concepts.annotator import Annotator
from clinray.concepts.lists import read_concepts
from clinray.concepts.server import Estimate
from clinray.concepts.verdicts import Failure
from clinray.models.answering import Answering, some_notes
from clinray.models.interface import Lesson
from clinray.models.settings import ConceptSettings
from clinray.models.weighing import Weighing
from clinray.records.lists import nest
from clinray.runtime.files import Location, files_under, open_parquet, parquet_bytes, publish

WEIGHTS, IMPORTANCE = "weighing.safetensors", "importance.json"
MOST_WEIGHED = 2000  # examples, for the importance
EXAMPLES_A_PART = 50
TOP_CONCEPTS = 12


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

    def findings(self, targets: Targets) -> dict[str, Any]:
        """The top concepts of each label or, where no class is the positive one, each class: the
        signed spread of a concept's effect, and the share of examples that have it."""
        stored = json.loads((self.folder / IMPORTANCE).read_bytes())
        importance = np.array(stored["importance"])  # (concepts, targets, classes)
        by_label = dict(zip(targets.classes, importance[:, 0].T, strict=True))
        if targets.two_sided:
            by_label = dict(zip(targets.names, importance[:, :, 1].T, strict=True))
        concepts = {
            label: [
                (self.concepts[n].statement, float(figures[n]), stored["share"][n])
                for n in np.argsort(-abs(figures))[:TOP_CONCEPTS]
                if figures[n]
            ]
            for label, figures in by_label.items()
        }
        return {"concepts": concepts}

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
