"""`train`: from labelled data to a registered model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clinray.cohorts.cohort import Cohort, check_trainable, fingerprint, refuse_strays
from clinray.cohorts.labels import Targets, find_targets
from clinray.decisions.cuts import LimitsNotMet
from clinray.models.interface import Lesson, Model, Telling, load_model
from clinray.models.settings import (
    ModelSettings,
    NgramSettings,
)
from clinray.pipelines import studies
from clinray.pipelines.checkpoints import checkpoints
from clinray.pipelines.fitting import Fitter, fit, spelt_out
from clinray.pipelines.labelled import read_cohort
from clinray.pipelines.monitoring import reference_of
from clinray.pipelines.release import Registered, release
from clinray.pipelines.reviewed import with_answers
from clinray.records.cells import in_words
from clinray.records.results import Results
from clinray.registry.bundle import EXPANDER, MODEL, SCORES, speller_of
from clinray.registry.patients import remember_patients
from clinray.registry.runs import start_run
from clinray.registry.versions import find_expander
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, copy_tree
from clinray.runtime.progress import log
from clinray.runtime.storage import working_folder
from clinray.tasks.files import load_task
from clinray.tasks.task import Task
from clinray.training.settings import LOGISTICS


def train(
    task: PathLike,
    data: PathLike,
    *,
    reviewed: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
) -> Registered:
    """Fit, calibrate, search thresholds, report and register.

    `task` is a file or a built-in name, and `set` changes its keys, as in `{"model.epochs": 2}`.
    `reviewed` is a folder of `score`, whose answers join the training split. After a failure, the
    same call resumes from the last checkpoint.
    """
    settings = load_task(task, set)
    answers = Results.open(reviewed) if reviewed else None
    with working_folder() as work:
        settings = _with_expander(settings, work)
        cohort = read_cohort(settings, data, work).without_copies()
        targets = find_targets(cohort.index, settings.label, cohort.tell_left_out())
        settings = _settled(settings, cohort, targets)
        if answers:
            cohort = with_answers(cohort, answers, settings, targets, work)
        with (
            checkpoints(
                settings.name, _all_that_decides_the_weights(settings, cohort, targets)
            ) as kept,
            start_run(settings.name, "train") as run,
        ):
            study = studies.describe(cohort, targets)
            run.log_task(settings, study, trained_in=run.id)
            reference = reference_of(cohort.index, settings.recipe.inputs)
            cohort = _as_read(settings, cohort, work)
            fitter = Fitter(settings, cohort, targets, work)
            lesson = fitter.lesson(
                cohort.split("train"),
                settings.model.seed,
                checkpoints=kept,
                on_curves=run.log_curves,
            )
            models = _fit_both(settings.model, lesson, work)
            held_out = studies.hold_out(cohort.index.query("split != 'train'"), targets, models)
            held_out.save(work / "bundle" / SCORES)
            findings: dict[str, Any] = {
                "ablation": studies.ablation(
                    models["model"], lesson.inputs, cohort.split("test"), targets
                ),
                "repeats": fitter.repeats(),
                "reference": reference,
            }
            for model in models.values():
                findings |= model.findings(targets) if isinstance(model, Telling) else {}
            study = study.model_copy(update=findings)
            remember_patients(run.id, cohort.with_reviewed.query("split != 'test'")["patient"])
            try:
                return release(run, settings, targets, study, run.id, work / "bundle")
            except LimitsNotMet as error:
                raise UserError(
                    f"{error} With other limits, `train` reuses this run's work."
                ) from None


def _settled(task: Task, cohort: Cohort, targets: Targets) -> Task:
    """The task with the inputs that the data has, once all that could fail later is checked."""
    if task.model.reads_only_notes and task.recipe.inputs != ("notes",):
        raise UserError(
            f"A model of the kind {task.model.kind} reads notes alone. Remove `inputs`."
        )
    if not task.costs.matrix:
        refuse_strays(cohort, targets)
    check_trainable(cohort, targets, task.splits)
    task.costs.prices(targets.classes, targets.two_sided)
    task.limits.check(targets.two_sided)
    task.decide.thresholds(targets.two_sided)
    inputs = tuple(kind for kind in task.recipe.inputs if cohort.split("train")[f"n_{kind}"].any())
    for kind in task.inputs or ():
        if kind not in inputs:
            raise UserError(f"No training example has {kind}. Remove it from `inputs`.")
    task.model.check(inputs)

    sizes = ", ".join(f"{n:,} {split}" for split, n in cohort.index["split"].value_counts().items())
    log.info("Examples: %s. Inputs: %s.%s", sizes, ", ".join(inputs), cohort.tell_left_out())
    if len(targets.names) == 1:
        counts = np.bincount(targets.numbers(cohort.index)[:, 0])
        log.info(
            "Classes: %s.", ", ".join(map("{} ({:,})".format, in_words(targets.classes), counts))
        )
    if len(targets.classes) == 2 and not (targets.two_sided or task.costs.matrix):
        log.warning("With no label.positive, either mistake takes the larger of the two costs.")
    return task.model_copy(update={"inputs": inputs})


def _with_expander(task: Task, work: Location) -> Task:
    """Copy it into the bundle, and name it by its version, since an alias moves."""
    if not task.expander:
        return task
    found = find_expander(task.expander, work)
    copy_tree(found.bundle.folder, work / "bundle" / EXPANDER)
    return task.model_copy(update={"expander": f"{found.name}/{found.version}"})


def _as_read(task: Task, cohort: Cohort, work: Location) -> Cohort:
    """The examples as the model reads them."""
    if not task.expander:
        return cohort
    spell = partial(spelt_out, speller_of(task, work / "bundle"), folder=work / "expanded")
    reviewed = None if cohort.reviewed is None else spell(cohort.reviewed)
    return replace(cohort, index=spell(cohort.index), reviewed=reviewed)


def _all_that_decides_the_weights(task: Task, cohort: Cohort, targets: Targets) -> str:
    taught = fingerprint(cohort.with_reviewed.query("split == 'train'"))
    model = task.model.model_dump_json(exclude=LOGISTICS)
    return repr([task.balance, task.expander, targets, taught, model])


def _fit_both(settings: ModelSettings, lesson: Lesson, work: Location) -> dict[str, Model]:
    """The model and its baseline."""
    models, folder = {}, work / "bundle" / MODEL
    # The baseline goes first: if it cannot be fitted, no long training is wasted.
    if not settings.is_baseline:
        log.info("Fitting the baseline.")
        baseline = NgramSettings(fewest_patients=settings.fewest_patients)
        models["baseline"] = fit(baseline, lesson, work / "baseline")
    log.info("Fitting the %s model on %s examples.", settings.kind, f"{len(lesson.index):,}")
    models["model"] = fit(settings, lesson, folder)
    if settings.may_reduce_precision:
        models["reduced"] = load_model(settings.kind, folder, reduced="always")
    return models
