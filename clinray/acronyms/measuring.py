"""Fitting an expander, and its accuracy on held-out contexts."""

import uuid
from dataclasses import replace

import pandas as pd

from clinray.acronyms.choices import SENSE, Choices
from clinray.acronyms.lesson import Lesson, Reader, reader_class
from clinray.acronyms.settings import ExpanderSettings
from clinray.acronyms.spotting import contexts_of
from clinray.cohorts.repeats import folds_of, spreads
from clinray.runtime.files import Location, remove_tree
from clinray.runtime.progress import log


def fit_expander(
    settings: ExpanderSettings, lesson: Lesson, folder: Location
) -> tuple[Reader, Choices]:
    kind = reader_class(settings.kind)
    choices = kind.fit(settings, lesson, folder)
    return kind(folder), choices


def guesses_on(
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


def accuracies(tested: pd.DataFrame) -> dict[str, float]:
    figures: dict[str, float] = {}
    for mined, cases in tested.groupby("mined"):
        kind = "mined" if mined else "written_out"
        figures |= {f"{kind}_accuracy": float(cases["right"].mean()), f"{kind}_cases": len(cases)}
    return figures


def over_repeats(
    settings: ExpanderSettings, lesson: Lesson, test: pd.DataFrame
) -> dict[str, float]:
    """The accuracy on mined contexts over seeds, and over folds of the training articles."""
    seeds, folds = settings.seeds * (settings.seeds > 1), settings.folds or 0

    def accuracy(seed: int, learns: Lesson, measured: pd.DataFrame) -> float:
        folder = lesson.work / uuid.uuid4().hex
        fitted = fit_expander(settings.model_copy(update={"seed": seed}), learns, folder)
        tested = guesses_on(settings, *fitted, measured[measured["mined"]])
        remove_tree(folder)
        return tested["right"].mean()

    def without(fold: int) -> tuple[Lesson, pd.DataFrame]:
        held = folds_of(lesson.examples["owner"], folds) == fold
        phrases = lesson.phrases[folds_of(lesson.phrases["owner"], folds) != fold]
        rest = replace(lesson, examples=lesson.examples[~held], phrases=phrases)
        return rest, lesson.examples[held]

    if seeds + folds:
        log.info("Fitting %d more times, to measure the spread.", seeds + folds)
    by_seed = [accuracy(settings.seed + n, lesson, test) for n in range(seeds)]
    by_fold = [accuracy(settings.seed, *without(fold)) for fold in range(folds)]
    return spreads({"seeds": {"accuracy": by_seed}, "folds": {"accuracy": by_fold}})
