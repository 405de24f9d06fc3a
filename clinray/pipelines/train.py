"""`train`: from a labelled table to a registered model."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from clinray.cohorts.cohort import Cohort, build_cohort, check_trainable, class_numbers, fingerprint
from clinray.cohorts.examples import read_examples
from clinray.cohorts.labels import Classes, find_classes
from clinray.decisions.cuts import LimitsNotMet
from clinray.models.interface import Lesson, model_class
from clinray.models.ngram import Ngram
from clinray.models.settings import ModelSettings, NgramSettings
from clinray.pipelines.inference import predict_all
from clinray.pipelines.release import Registered, release
from clinray.registry.bundle import MODEL, SCORES, Provenance
from clinray.registry.heldout import HeldOut
from clinray.registry.patients import remember_patients
from clinray.registry.runs import Run, start_run
from clinray.runtime.errors import UserError
from clinray.runtime.progress import log
from clinray.runtime.stages import worth_ray
from clinray.runtime.storage import PathLike, exclusive, shared, working_folder
from clinray.tasks.files import load_task
from clinray.tasks.task import Task
from clinray.training.settings import LOGISTICS


def train(task: PathLike, data: PathLike, *, set: Mapping[str, Any] | None = None) -> Registered:
    """Fit, calibrate, search thresholds, report and register.

    `set` changes keys of the task file, as in `{"model.epochs": 2}`. After a failure, the same
    call resumes from the last checkpoint.
    """
    settings = load_task(task, set)
    with working_folder() as work:
        cohort = read_cohort(settings, data, work)
        classes = find_classes(cohort.index["label"], settings.label)
        check_trainable(cohort, classes, settings.splits)
        settings.limits.check(settings.costs.prices(classes.names, classes.two_sided).two_sided)
        _describe(cohort, classes)
        with (
            _checkpoints(settings, cohort, classes) as kept,
            start_run(settings.name, "train") as run,
        ):
            trained = Provenance(
                run_id=run.id,
                data_fingerprint=fingerprint(cohort.index),
                counts=cohort.counts(),
                left_out=cohort.left_out,
            )
            run.log_task(settings, trained)
            _fit(settings, cohort, classes, run, work, kept)
            remember_patients(run.id, cohort.index.query("split != 'test'")["patient"])
            try:
                return release(run, settings, classes, trained, work / "bundle")
            except LimitsNotMet as error:
                raise UserError(
                    f"{error} With other limits, `train` reuses this run's work."
                ) from None


def read_cohort(task: Task, data: PathLike, work: Path) -> Cohort:
    index = read_examples(data, task.labelled_columns, work)
    return build_cohort(index, task.label, task.splits, task.one_note_per_patient)


def _describe(cohort: Cohort, classes: Classes) -> None:
    sizes = ", ".join(f"{sum(n.values()):,} {split}" for split, n in cohort.counts().items())
    log.info("Examples of %d classes: %s.%s", len(classes.names), sizes, cohort.tell_left_out())
    if len(classes.names) == 2 and not classes.two_sided:
        log.warning("With no label.positive, either mistake takes the larger of the two costs.")


@contextmanager
def _checkpoints(task: Task, cohort: Cohort, classes: Classes) -> Iterator[Path]:
    """A folder named after all that decides the weights. It goes once the model is registered."""
    lesson = [task.name, classes.names, fingerprint(cohort.split("train"))]
    digest = hashlib.sha256(f"{lesson}{task.model.model_dump_json(exclude=LOGISTICS)}".encode())
    folder = shared("checkpoints") / digest.hexdigest()[:16]
    refusal = f"Another run is training '{task.name}' with these data and settings. Wait for it."
    with exclusive(folder.with_suffix(".lock"), refusal):
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


def _fit(task: Task, cohort: Cohort, classes: Classes, run: Run, work: Path, kept: Path) -> None:
    """Fit the model and its baseline. The bundle gets the model, and the scores of both."""
    training, held = cohort.split("train"), cohort.index.query("split != 'train'")
    lesson = Lesson(
        index=training,
        labels=class_numbers(training, classes),
        n_classes=len(classes.names),
        on_ray=worth_ray(training["characters"].sum() / Ngram.pace.core),
        work=work,
        checkpoints=kept,
        on_curves=run.log_curves,
    )

    def fit(settings: ModelSettings, folder: Path) -> np.ndarray:
        log.info("Fitting the %s model.", settings.kind)
        kind = model_class(settings.kind)
        kind.fit(settings, lesson, folder)
        return predict_all(kind(folder), held, "Scoring held-out cases")

    # The baseline goes first: if it cannot be fitted, no long training is wasted.
    raw = (
        {} if task.model.kind == "ngram" else {"baseline": fit(NgramSettings(), work / "baseline")}
    )
    raw["model"] = fit(task.model, work / "bundle" / MODEL)
    labels = class_numbers(held, classes)
    held_out = HeldOut(held["split"].to_numpy(), held["patient"].to_numpy(), labels, raw)
    held_out.save(work / "bundle" / SCORES)
