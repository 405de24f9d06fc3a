"""What the report tells beside the scores, gathered while the examples are at hand."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.cohort import Cohort, fingerprint
from clinray.cohorts.labels import Targets
from clinray.encoder.pace import Pace
from clinray.models.interface import Model
from clinray.models.sparse import Sparse
from clinray.pipelines.inference import predict_all
from clinray.records.lists import keep_items, unnest
from clinray.registry.heldout import HeldOut
from clinray.registry.study import Study
from clinray.reports.metrics import macro_auroc
from clinray.reports.population import leak_audit, population_table, subgroups
from clinray.runtime.progress import log

MOST_ABLATED = 2000


def describe(cohort: Cohort, targets: Targets) -> Study:
    study = Study(
        data_fingerprint=fingerprint(cohort.with_reviewed),
        counts=cohort.counts(),
        left_out=cohort.left_out,
        reviewed=0 if cohort.reviewed is None else len(cohort.reviewed),
        population=population_table(cohort.index, targets),
        audit=leak_audit(cohort.index, targets),
    )
    if study.leaks:
        log.warning(
            "The label may be leaking: lengths and counts alone reach an AUROC of %.2f.",
            max(study.audit.values()),
        )
    return study


def hold_out(index: pd.DataFrame, targets: Targets, models: dict[str, Model]) -> HeldOut:
    cases = index[["split", "patient"]].join(subgroups(index))
    raw = {name: predict_all(m, index, "Scoring held-out cases") for name, m in models.items()}
    return HeldOut(cases, targets.numbers(index), raw)


def ablation(
    model: Model, inputs: tuple[str, ...], test: pd.DataFrame, targets: Targets
) -> dict[str, float]:
    """The AUROC with each set of the kinds of input."""
    if len(inputs) < 2:
        return {}
    test = test.sample(min(len(test), MOST_ABLATED), random_state=0)
    labels, aurocs = targets.numbers(test), {}
    measurable = [t for t, column in enumerate(labels.T) if len(set(column)) > 1]
    for size in range(len(inputs), 0, -1) if measurable else ():
        for given in combinations(inputs, size):
            hiding = _Hiding(model, tuple(kind for kind in inputs if kind not in given))
            raw = predict_all(hiding, test, "Hiding inputs")
            figures = [macro_auroc(raw[:, t], labels[:, t]) for t in measurable]
            aurocs[", ".join(given)] = float(np.mean(figures))
    return aurocs


@dataclass(frozen=True, repr=False)
class _Hiding:
    model: Model
    hidden: tuple[str, ...]

    @property
    def pace(self) -> Pace:
        return Sparse.pace if "notes" in self.hidden else self.model.pace

    def prepare(self, examples: pa.Table) -> pa.Table:
        for kind in self.hidden:
            items, lengths = unnest(examples[kind])
            emptied = keep_items(items, lengths, np.zeros(len(items), bool))
            examples = examples.drop_columns(kind).append_column(kind, emptied)
        return self.model.prepare(examples)

    def predict(self, features: pa.Table) -> np.ndarray:
        return self.model.predict(features)
