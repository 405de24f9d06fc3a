"""The report's figures, as SVG. The model is drawn solid and the baseline dashed."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from clinray.decisions.costs import REVIEW
from clinray.reports.metrics import Outcome

Outcomes = dict[str, Outcome]
Curve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
INK, GREY = "#22303c", "#8a949e"
LINES: dict[str, dict[str, Any]] = {
    "model": {"linestyle": "-", "linewidth": 2},
    "baseline": {"linestyle": "--", "linewidth": 1.2, "alpha": 0.75},
}
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "font.size": 10,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,  # a class may be named "$5"
}
MOST_POINTS = 400
CASES_A_BIN = 25


def draw_all(outcomes: Outcomes, classes: Sequence[str]) -> dict[str, str]:
    """Each figure as a data URI."""
    figures = {}
    with rc_context(STYLE):
        for plot in (roc, precision_recall, calibration, cost_by_review):
            figure = Figure(figsize=(4.8, 3.9), layout="constrained")
            plot(figure.subplots(), outcomes, classes)
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
            encoded = base64.b64encode(svg.getvalue()).decode()
            figures[plot.__name__] = f"data:image/svg+xml;base64,{encoded}"
    return figures


def roc(axes: Axes, outcomes: Outcomes, classes: Sequence[str]) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    _by_class(axes, outcomes, classes, lambda truth, p: roc_curve(truth, p)[:2], "lower right")
    axes.set(xlabel="False alarms (1 - specificity)", ylabel="Cases found (sensitivity)")


def precision_recall(axes: Axes, outcomes: Outcomes, classes: Sequence[str]) -> None:
    def curve(truth: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision, recall, _ = precision_recall_curve(truth, p)
        return recall, precision

    _by_class(axes, outcomes, classes, curve, "lower left")
    axes.set(xlabel="Cases found (recall)", ylabel="Flags that are right (precision)")


def calibration(axes: Axes, outcomes: Outcomes, classes: Sequence[str]) -> None:
    def curve(truth: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bins = int(np.clip(len(p) // CASES_A_BIN, 3, 10))
        observed, stated = calibration_curve(truth, p, n_bins=bins, strategy="quantile")
        return stated, observed

    axes.plot([0, 1], [0, 1], ":", color=GREY)
    _by_class(axes, outcomes, classes, curve, "upper left", marker="o", markersize=3.5)
    axes.set(xlabel="Probability stated", ylabel="How often it was so")


def cost_by_review(axes: Axes, outcomes: Outcomes, _classes: Sequence[str]) -> None:
    for name, outcome in outcomes.items():
        colour = COLOURS[0] if name == "model" else GREY
        axes.plot(*_thinned(*cost_curve(outcome)), color=colour, label=name, **LINES[name])
        share = (outcome.decisions == REVIEW).mean()
        axes.plot(share, outcome.costs(outcome.decisions).mean(), "o", color=colour, markersize=8)
    axes.set(xlabel="Share of cases reviewed", ylabel="Cost a case", ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def cost_curve(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The cost as more cases go to review, the riskiest first."""
    prices, n = outcome.policy.prices, len(outcome.labels)
    _, confidence = prices.safest(outcome.probabilities)
    costs = outcome.costs(outcome.forced)[np.argsort(confidence)]
    saved = np.concatenate([[0], np.cumsum(costs - prices.review)])
    return np.linspace(0, 1, n + 1), (costs.sum() - saved) / n


def _by_class(
    axes: Axes, outcomes: Outcomes, classes: Sequence[str], curve: Curve, corner: Any, **style: Any
) -> None:
    shown = list(_classes_shown(outcomes["model"]))
    alone = len(shown) == 1
    for name, outcome in reversed(outcomes.items()):
        for k, colour in shown:
            points = _thinned(*curve(outcome.labels == k, outcome.probabilities[:, k]))
            colour = GREY if alone and name == "baseline" else colour
            axes.plot(*points, color=colour, **LINES[name], **style)
    keys = [] if alone else [(classes[k], Line2D([], [], color=colour)) for k, colour in shown]
    for name in outcomes:
        colour = GREY if name == "baseline" else COLOURS[0] if alone else INK
        keys.append((name, Line2D([], [], color=colour, **LINES[name])))
    axes.legend([line for _, line in keys], [label[:24] for label, _ in keys], loc=corner)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _classes_shown(outcome: Outcome) -> Iterator[tuple[int, str]]:
    """The commonest classes, as many as there are colours."""
    counts = np.bincount(outcome.labels)
    commonest = sorted(outcome.classes_measured, key=lambda k: -counts[k])[: len(COLOURS)]
    return zip(sorted(commonest), COLOURS, strict=False)


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept = np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).round().astype(int))
    return x[kept], y[kept]
