"""Fitting a model on a cohort: once to keep, and again over seeds and folds to see its spread."""

import uuid
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.cohort import Cohort
from clinray.cohorts.inputs import EXAMPLES
from clinray.cohorts.labels import UNKNOWN, Targets
from clinray.cohorts.repeats import folds_of
from clinray.cohorts.sampling import sample
from clinray.models.expanding import Speller, expanding_pace
from clinray.models.interface import Lesson, Model, model_class
from clinray.models.settings import ModelSettings
from clinray.models.sparse import Sparse
from clinray.pipelines.inference import map_examples, predict_all, run_over, with_examples
from clinray.reports.metrics import at_prevalence, macro_auroc
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, remove_tree
from clinray.runtime.progress import log, progress
from clinray.runtime.spool import stow
from clinray.runtime.stages import fan_out, worth_ray
from clinray.tasks.task import Task


@dataclass(frozen=True, repr=False)
class Fitter:
    task: Task  # with its inputs settled
    cohort: Cohort
    targets: Targets
    work: Location

    def lesson(self, index: pd.DataFrame, seed: int, **rest: Any) -> Lesson:
        """A sample of `index`, and every reviewed example but those of the cohort's other
        patients."""
        chosen = sample(index, self.targets, self.task.balance, seed)
        if (reviewed := self.cohort.reviewed) is not None:
            others = self.cohort.index["patient"][
                ~self.cohort.index["patient"].isin(index["patient"])
            ]
            chosen = pd.concat(
                [chosen, reviewed[~reviewed["patient"].isin(others)]], ignore_index=True
            )
        return Lesson(
            index=chosen,
            labels=self.targets.numbers(chosen),
            targets=self.targets,
            run_over=partial(run_over, description="Judging" if "checkpoints" in rest else None),
            inputs=self.task.recipe.inputs,
            on_ray=worth_ray(chosen["characters"].sum() / Sparse.pace.core, aside=True),
            work=self.work,
            **rest,
        )

    def repeats(self) -> dict[str, dict[str, list[float]]]:
        """Each is one Ray task, on one core or GPU."""
        repeats = self.task.repeats
        runs = [{"kind": "seeds", "number": i} for i in range(repeats.seeds) if repeats.seeds > 1]
        runs += [{"kind": "folds", "number": i} for i in range(repeats.folds or 0)]
        if not runs:
            return {}
        log.info("Fitting %d more times, to measure the spread.", len(runs))
        blocks, results = [pa.Table.from_pylist([run]) for run in runs], []
        use_gpus = self.task.model.is_network
        with progress("Repeating", len(runs)) as show:
            for result in fan_out(self._repeat, blocks, on_ray=True, use_gpus=use_gpus):
                results += result.to_pylist()
                show(len(results))
        figures = pd.DataFrame(results).sort_values("number").drop(columns="number")
        return {str(k): f.drop(columns="kind").to_dict("list") for k, f in figures.groupby("kind")}

    def _repeat(self, block: pa.Table) -> pa.Table:
        run, settings = block.to_pylist()[0], self.task.model
        learns, measured = self.cohort.split("train"), self.cohort.split("test")
        if run["kind"] == "seeds":
            settings = settings.model_copy(update={"seed": settings.seed + run["number"]})
        else:
            held = folds_of(learns["patient"], self.task.repeats.folds or 0) == run["number"]
            learns, measured = learns[~held], learns[held]
        labels = self.targets.numbers(measured)
        if any(len(set(column)) < 2 for column in labels.T):
            raise UserError("A fold has fewer than two classes. Lower repeats.folds.")
        folder = self.work / f"repeat-{uuid.uuid4().hex}"
        lesson = replace(self.lesson(learns, settings.seed), on_ray=False, work=folder)
        raw = predict_all(fit(settings, lesson, folder / "model"), measured, None)
        remove_tree(folder)
        by_target = []
        for t, column in enumerate(labels.T):
            counts = np.bincount(lesson.labels[:, t][lesson.labels[:, t] != UNKNOWN])
            taught = counts / counts.sum()
            balanced = at_prevalence(raw[:, t], column, balanced=True, assumed=taught)
            by_target.append({"auroc": macro_auroc(raw[:, t], column), **balanced})
        means = pd.DataFrame(by_target)[["auroc", "f1", "accuracy"]].mean()
        return pa.Table.from_pylist([run | means.to_dict()])


def fit(settings: ModelSettings, lesson: Lesson, folder: Location) -> Model:
    kind = model_class(settings.kind)
    kind.fit(settings, lesson, folder)
    return kind(folder)


def spelt_out(speller: Speller, index: pd.DataFrame, folder: Location) -> pd.DataFrame:
    """`index`, with the places of its examples as the speller writes them."""
    stages = with_examples, partial(_spell, speller, folder)
    pace, places = expanding_pace(speller.expander), [index[["part", "offset"]][:0]]
    for rows, result in map_examples(stages, pace, index, "Expanding acronyms"):
        places.append(result.drop_columns("number").to_pandas().set_axis(rows.index))
    return index.assign(**pd.concat(places))


def _spell(speller: Speller, folder: Location, examples: pa.Table) -> pa.Table:
    places = stow(speller(examples.select(EXAMPLES.names)), folder)
    return pa.table({"number": examples["number"], **places})
