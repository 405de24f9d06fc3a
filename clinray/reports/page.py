"""The report: one HTML file that needs nothing else, and holds no note and no id."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.metrics import confusion_matrix

from clinray.decisions.costs import REVIEW
from clinray.decisions.policy import Policy
from clinray.registry.bundle import Manifest
from clinray.registry.heldout import HeldOut
from clinray.registry.study import LEAKS_FROM_AUROC, Study
from clinray.reports.metrics import RESAMPLES, Estimate, Outcome, at_prevalence, bootstrap
from clinray.reports.plots import COLOURS, draw_all
from clinray.reports.population import SMALLEST_GROUP
from clinray.runtime.progress import progress


@dataclass(frozen=True)
class Section:
    """One target's results, for the model and the baseline."""

    outcomes: dict[str, Outcome]
    figures: dict[str, dict[str, Estimate]]

    @property
    def model(self) -> Outcome:
        return self.outcomes["model"]

    def confusion(self, with_review: bool) -> np.ndarray:
        """A row for each true class; a column for each class, and perhaps one for review."""
        classes = list(range(self.model.raw.shape[1]))
        if with_review:
            return confusion_matrix(
                self.model.labels, self.model.decisions, labels=[*classes, REVIEW]
            )[:-1]
        return confusion_matrix(self.model.labels, self.model.forced, labels=classes)

    def at_prevalence(self, balanced: bool) -> dict[str, float]:
        return at_prevalence(self.model.probabilities, self.model.labels, balanced)


class Report:
    """`policies` has one for each target, under `model` and perhaps `baseline`."""

    def __init__(self, policies: dict[str, dict[str, Policy]], test: HeldOut) -> None:
        self.test, self.sections = test, {}
        with progress("Resampling", len(policies["model"])) as show:
            for t, target in enumerate(policies["model"]):
                outcomes = {
                    name: Outcome(by_target[target], test.raw[name][:, t], test.labels[:, t])
                    for name, by_target in policies.items()
                }
                figures = bootstrap(outcomes, test.cases["patient"].to_numpy())
                self.sections[target] = Section(outcomes, figures)
                show(t + 1)

    def means(self, name: str) -> dict[str, float]:
        """Each figure that is defined, as a mean over the targets."""
        figures = pd.DataFrame(
            {figure: estimate.value for figure, estimate in section.figures[name].items()}
            for section in self.sections.values()
        )
        return figures.mean().dropna().to_dict()

    def by_subgroup(self) -> dict[str, dict[str, float]]:
        """Over all targets together."""
        models = [section.model for section in self.sections.values()]
        decisions = np.column_stack([model.decisions for model in models])
        costs = np.column_stack([model.costs(model.decisions) for model in models])
        reviewed = decisions == REVIEW
        wrong = (decisions != self.test.labels) & ~reviewed
        return {
            f"{field.replace('_', ' ').capitalize()}: {value}": {
                "cases": len(rows),
                "reviewed": reviewed[rows].mean(),
                "wrong": wrong[rows].sum() / ((~reviewed[rows]).sum() or np.nan),
                "cost": costs[rows].mean(),
            }
            for field in self.test.cases.columns.drop(["split", "patient"])
            for value, rows in self.test.cases.groupby(field).indices.items()
            if len(rows) >= SMALLEST_GROUP
        }

    def render(self, manifest: Manifest, study: Study, run_id: str) -> str:
        classes = manifest.targets.shown_classes
        constants: dict[str, Any] = {
            "most_curves": len(COLOURS),
            "resamples": RESAMPLES,
            "leaks_from": LEAKS_FROM_AUROC,
            "smallest_group": SMALLEST_GROUP,
        }
        return (
            templates()
            .get_template("report.html")
            .render(
                report=self,
                manifest=manifest,
                task=manifest.task,
                study=study,
                classes=classes,
                plots={name: draw_all(s.outcomes, classes) for name, s in self.sections.items()},
                run_id=run_id,
                date=f"{datetime.now(UTC):%Y-%m-%d}",
                **constants,
            )
        )


def templates() -> Environment:
    pages = Environment(
        loader=PackageLoader("clinray.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"shown": _shown, "mean": np.mean, "spread": lambda x: np.std(x, ddof=1)}
    return pages


def _shown(value: float, form: str) -> str:
    return "n/a" if math.isnan(value) else format(value, form)
