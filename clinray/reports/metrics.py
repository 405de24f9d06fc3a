"""How a model and its policy did on labelled cases, with bootstrap intervals."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sklearn
from sklearn.metrics import (
    average_precision_score,
    brier_score_loss,
    precision_recall_fscore_support,
    roc_auc_score,
)

from clinray.decisions.costs import REVIEW
from clinray.decisions.limits import at_least
from clinray.decisions.policy import Policy

RESAMPLES = 400


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Outcome:
    policy: Policy
    raw: np.ndarray
    labels: np.ndarray

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.policy.calibrator(self.raw)

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.policy.decide(self.raw)

    @cached_property
    def forced(self) -> np.ndarray:
        """The decisions with nobody to review."""
        return self.policy.decide_all(self.raw)

    @cached_property
    def classes_measured(self) -> list[int]:
        """The positive class, or else each class that has cases, against the rest."""
        return [1] if self.policy.prices.two_sided else np.unique(self.labels).tolist()

    def costs(self, decisions: np.ndarray) -> np.ndarray:
        return self.policy.prices.of(decisions, self.labels)

    def measure(self, weights: np.ndarray) -> dict[str, float]:
        """Every figure, with each case counted `weights` times. Not a number where undefined."""

        def mean(values: np.ndarray, among: np.ndarray | bool = True) -> float:
            counted = weights * among
            return float(values @ counted / counted.sum()) if counted.any() else np.nan

        drawn = weights > 0
        rankings = [
            (self.labels[drawn] == k, self.probabilities[drawn, k]) for k in self.classes_measured
        ]
        rankings = [(truth, p) for truth, p in rankings if 0 < truth.sum() < len(truth)]
        figures = {
            name: float(np.mean([score(*pair, sample_weight=weights[drawn]) for pair in rankings]))
            for name, score in (("auroc", roc_auc_score), ("auprc", average_precision_score))
        }
        classes = np.arange(self.raw.shape[1])
        return figures | {
            "brier": brier_score_loss(
                self.labels, self.probabilities, sample_weight=weights, labels=classes
            ),
            "cost": mean(self.costs(self.decisions)),
            "cost_without_review": mean(self.costs(self.forced)),
            **{name: mean(*share) for name, share in self.shares.items()},
        }

    @cached_property
    def shares(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each figure that is a share: the cases that count, and those that it is among."""
        right, everyone = self.decisions == self.labels, np.ones(len(self.labels), bool)
        shares = {
            "review_share": (self.decisions == REVIEW, everyone),
            "accuracy": (right, self.decisions != REVIEW),
            "accuracy_without_review": (self.forced == self.labels, everyone),
        }
        if self.policy.prices.two_sided:
            shares["ppv"] = right, self.decisions == 1
            shares["npv"] = right, self.decisions == 0
            shares["sensitivity"] = self.decisions != 0, self.labels == 1
        return shares


def macro_auroc(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([roc_auc_score(labels == k, probabilities[:, k]) for k in set(labels)]))


def at_prevalence(
    probabilities: np.ndarray, labels: np.ndarray, balanced: bool, assumed: np.ndarray | None = None
) -> dict[str, float]:
    """How calling the likeliest class does: for the second of two classes, or as a mean over more.

    If `balanced`, cases are weighted to make the classes equally common, and the probabilities
    are moved to match from the shares that they `assumed`, by default the real ones.
    """
    classes = np.arange(probabilities.shape[1])
    shares = np.bincount(labels, minlength=len(classes)).clip(min=1) / len(labels)
    weights = 1 / shares[labels] if balanced else None
    if balanced:
        probabilities = probabilities / (shares if assumed is None else assumed)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    called = probabilities.argmax(axis=1)
    measured = [1] if len(classes) == 2 else np.unique(labels)
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, called, labels=measured, average="macro", sample_weight=weights, zero_division=0
    )
    return {
        "f1": f1,
        "precision": precision,
        "recall": recall,
        "accuracy": float(np.average(called == labels, weights=weights)),
        "brier": brier_score_loss(labels, probabilities, sample_weight=weights, labels=classes),
    }


def bootstrap(outcomes: dict[str, Outcome], patients: np.ndarray) -> dict[str, dict[str, Estimate]]:
    """Figures with 95% intervals for each outcome and, given two, for their `difference`.

    Patients are resampled, not notes, as one patient's notes are alike.
    """
    random, n = np.random.default_rng(0), patients.max() + 1
    rows: dict[str, list[list[float]]] = {name: [] for name in outcomes}
    weights = np.ones(len(patients))
    with warnings.catch_warnings(), sklearn.config_context(skip_parameter_validation=True):
        warnings.simplefilter("ignore", RuntimeWarning)  # a resample may lack a class
        for _ in range(1 + RESAMPLES):
            for name, outcome in outcomes.items():
                figures = outcome.measure(weights)
                rows[name].append(list(figures.values()))
            weights = np.bincount(random.integers(n, size=n), minlength=n)[patients]
        samples = {name: np.array(values) for name, values in rows.items()}
        if len(samples) == 2:
            samples["difference"] = np.subtract(*samples.values())
        estimates = {
            name: {
                figure: Estimate(
                    float(column[0]), *np.nanpercentile(column[1:], [2.5, 97.5]).tolist()
                )
                for figure, column in zip(figures, values.T, strict=True)
            }
            for name, values in samples.items()
        }
    # Where all cases agree, so do all resamples, and 20 of 20 would pass for a certainty.
    for name, outcome in outcomes.items():
        for figure, (_, among) in outcome.shares.items():
            if (value := estimates[name][figure].value) in (0, 1):
                count = np.array(len(set(patients[among])))
                low = float(at_least(count, count, 0.025))
                estimates[name][figure] = Estimate(value, *((low, 1) if value else (0, 1 - low)))
    return estimates
