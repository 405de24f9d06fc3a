"""`acronyms train`: from mined senses to a registered expander."""

import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from clinray.acronyms.abstaining import choose_policy
from clinray.acronyms.choices import SENSE, Choices
from clinray.acronyms.expander import Config, Expander
from clinray.acronyms.lesson import Lesson, Reader, reader_class
from clinray.acronyms.settings import ExpanderSettings, SharedSettings, expander_settings
from clinray.acronyms.spotting import contexts_of
from clinray.cohorts.splits import draw
from clinray.pipelines.checkpoints import checkpoints
from clinray.pipelines.release import keep_report
from clinray.pipelines.teaching import gather_material
from clinray.registry.expanders import ExpanderBundle
from clinray.registry.runs import start_run
from clinray.reports.expander import render_expander
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, one_or_many, remove_tree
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
            reader, choices = _fit(settings, resumable, folder)
            policy = choose_policy(
                settings, reader, choices, material.split("calibration").examples
            )
            words = settings.context_words
            config = Config(
                kind=settings.kind, context_words=words, lexicon=material.lexicon, policy=policy
            )
            Expander.save(folder, config, choices)

            tested = _test(settings, reader, choices, test)
            metrics = _accuracies(tested) | dict(_repeats(settings, lesson, test))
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


def _fit(settings: ExpanderSettings, lesson: Lesson, folder: Location) -> tuple[Reader, Choices]:
    kind = reader_class(settings.kind)
    choices = kind.fit(settings, lesson, folder)
    return kind(folder), choices


def _test(
    settings: ExpanderSettings, reader: Reader, choices: Choices, examples: pd.DataFrame
) -> pd.DataFrame:
    """The examples whose acronym has several senses, and whether each is guessed `right`."""
    senses = choices.senses[choices.senses["role"] == SENSE]
    several = senses[senses.duplicated("acronym", keep=False)]
    cases = examples[examples["row"].isin(several.index)]
    if cases.empty:
        return cases.assign(right=False)
    features = reader.features(contexts_of(cases, settings.context_words))
    guesses = choices.guess(features, cases["acronym"])
    return cases.assign(right=guesses["row"].to_numpy() == cases["row"].to_numpy())


def _accuracies(tested: pd.DataFrame) -> dict[str, float]:
    figures: dict[str, float] = {}
    for mined, cases in tested.groupby("mined"):
        kind = "mined" if mined else "written_out"
        figures |= {f"{kind}_accuracy": float(cases["right"].mean()), f"{kind}_cases": len(cases)}
    return figures


def _repeats(
    settings: ExpanderSettings, lesson: Lesson, test: pd.DataFrame
) -> Iterator[tuple[str, float]]:
    """The accuracy on mined contexts over seeds, and over folds of the training articles."""

    def accuracy(seed: int, learns: Lesson, measured: pd.DataFrame) -> float:
        reseeded, folder = (
            settings.model_copy(update={"seed": seed}),
            lesson.work / uuid.uuid4().hex,
        )
        tested = _test(settings, *_fit(reseeded, learns, folder), measured[measured["mined"]])
        remove_tree(folder)
        return tested["right"].mean()

    def without(fold: int) -> tuple[Lesson, pd.DataFrame]:
        examples, phrases = lesson.examples, lesson.phrases
        held = [(draw(t["owner"], "fold") * folds).astype(int) == fold for t in (examples, phrases)]
        return replace(lesson, examples=examples[~held[0]], phrases=phrases[~held[1]]), examples[
            held[0]
        ]

    seeds, folds = settings.seeds * (settings.seeds > 1), settings.folds or 0
    if seeds + folds:
        log.info("Fitting %d more times, to measure the spread.", seeds + folds)
    by_kind = {
        "seeds": [accuracy(settings.seed + n, lesson, test) for n in range(seeds)],
        "folds": [accuracy(settings.seed, *without(fold)) for fold in range(folds)],
    }
    for kind, figures in by_kind.items():
        if len(known := pd.Series(figures, dtype=float).dropna()) > 1:
            yield f"{kind}_accuracy_mean", float(np.mean(known))
            yield f"{kind}_accuracy_sd", float(np.std(known, ddof=1))
