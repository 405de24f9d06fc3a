"""`acronyms train`: from mined senses to a registered expander."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from clinray.acronyms.abstaining import choose_policy
from clinray.acronyms.choices import SENSE
from clinray.acronyms.expander import Config, Expander
from clinray.acronyms.lesson import Lesson
from clinray.acronyms.measuring import accuracies, fit_expander, guesses_on, over_repeats
from clinray.acronyms.settings import ExpanderSettings, SharedSettings, expander_settings
from clinray.pipelines.checkpoints import checkpoints
from clinray.pipelines.release import keep_report
from clinray.pipelines.teaching import gather_material
from clinray.registry.expanders import ExpanderBundle
from clinray.registry.runs import start_run
from clinray.reports.expander import render_expander
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, one_or_many
from clinray.runtime.progress import log
from clinray.runtime.storage import working_folder
from clinray.tasks.task import checked_name
from clinray.training.settings import LOGISTICS


@dataclass(frozen=True)
class Taught:
    """`metrics` are on held-out articles and notes, for acronyms with several senses."""

    name: str
    version: str
    run_id: str
    report: Location
    acronyms: int
    senses: int
    upper: float
    metrics: dict[str, float]


def acronyms_train(
    mined: PathLike,
    name: str,
    *,
    senses: PathLike | Sequence[PathLike] = (),
    notes: PathLike | Sequence[PathLike] = (),
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Taught:
    """Train an expander on the output of `acronyms_mine`, and register it.

    `senses` are inventories to add, and `notes` unlabelled notes like those that it will read.
    After a failure, the same call resumes from the last checkpoint.
    """
    settings = expander_settings(preset, dict(set or {}))
    try:
        checked_name(name)
    except ValueError as fault:
        raise UserError(f"--name: {fault}") from None
    with working_folder() as work:
        given = one_or_many(senses), one_or_many(notes)
        material = gather_material(settings, locate(mined), *given, columns, work)
        lesson, test = material.split("train"), material.split("test").examples
        if not isinstance(settings, SharedSettings) and not lesson.examples["mined"].any():
            raise UserError("The published classifiers need mined contexts. Mine more articles.")
        listed = lesson.senses[lesson.senses["role"] == SENSE]
        log.info(
            "%s acronyms have %s senses.", f"{listed['acronym'].nunique():,}", f"{len(listed):,}"
        )
        with (
            checkpoints(name, _fingerprint(settings, lesson)) as kept,
            start_run(name, "acronyms train") as run,
        ):
            run.log_parameters(settings.model_dump(mode="json"))
            folder = work / "bundle"
            resumable = replace(lesson, checkpoints=kept, on_curves=run.log_curves)
            reader, choices = fit_expander(settings, resumable, folder)
            policy = choose_policy(
                settings, reader, choices, material.split("calibration").examples
            )
            words = settings.context_words
            config = Config(
                kind=settings.kind, context_words=words, lexicon=material.lexicon, policy=policy
            )
            Expander.save(folder, config, choices)

            tested = guesses_on(settings, reader, choices, test)
            metrics = accuracies(tested) | over_repeats(settings, lesson, test)
            run.log_curves((figure, 0, value) for figure, value in metrics.items())
            page = render_expander(name, settings, choices.senses, tested, metrics)
            return Taught(
                name=name,
                report=keep_report(run, name, page),
                version=run.register(ExpanderBundle.seal(folder, name, run.id)),
                run_id=run.id,
                acronyms=listed["acronym"].nunique(),
                senses=len(listed),
                upper=policy.thresholds.upper,
                metrics=metrics,
            )


def _fingerprint(settings: ExpanderSettings, lesson: Lesson) -> str:
    digest = hashlib.sha256(
        settings.model_dump_json(exclude={*LOGISTICS, "costs", "limits"}).encode()
    )
    for rows in (lesson.senses, lesson.examples, lesson.phrases):
        digest.update(pd.util.hash_pandas_object(rows, index=False).to_numpy().tobytes())
    return digest.hexdigest()
