"""The report: one HTML file that needs nothing else, and holds no note and no id."""

import math
from datetime import UTC, datetime

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.metrics import confusion_matrix

from clinray.decisions.costs import REVIEW
from clinray.registry.bundle import Manifest
from clinray.reports.metrics import RESAMPLES, Estimate, Outcome
from clinray.reports.plots import COLOURS, draw_all


def render_report(
    manifest: Manifest, outcomes: dict[str, Outcome], figures: dict[str, dict[str, Estimate]]
) -> str:
    pages = Environment(
        loader=PackageLoader("clinray.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["shown"] = _shown
    model = outcomes["model"]
    every_class = list(range(len(manifest.classes)))
    yes_or_no = manifest.classes == ("0", "1")
    classes = ("no (0)", "yes (1)") if yes_or_no else manifest.classes

    def confusion(decisions: np.ndarray) -> np.ndarray:
        """A row for each true class; a column for each class, and a last one for review."""
        return confusion_matrix(model.labels, decisions, labels=[*every_class, REVIEW])[:-1]

    return pages.get_template("report.html").render(
        task=manifest.task,
        manifest=manifest,
        policy=manifest.policy,
        classes=classes,
        n_cases=len(model.labels),
        figures=figures,
        baseline=outcomes.get("baseline"),
        plots=draw_all(outcomes, classes),
        most_curves=len(COLOURS),
        before=confusion(model.forced)[:, :-1],
        after=confusion(model.decisions),
        resamples=RESAMPLES,
        date=f"{datetime.now(UTC):%Y-%m-%d}",
    )


def _shown(value: float, form: str) -> str:
    return "n/a" if math.isnan(value) else format(value, form)
