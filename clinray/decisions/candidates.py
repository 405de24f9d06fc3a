"""Judging a calibration method and thresholds by cross-validated cost, and choosing among them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from clinray.decisions.calibration import Method, fit_calibrator, methods_for
from clinray.decisions.costs import REVIEW, Prices
from clinray.decisions.cuts import Cuts, LimitsNotMet
from clinray.decisions.limits import Limits
from clinray.decisions.policy import Policy, Thresholds, analytic, never_abstaining

FEWEST_CASES = 20
FEWEST_OF_A_CLASS = 3
FOLDS = 5
CLEAR_SAVING = 2.0  # standard errors


@dataclass(frozen=True)
class Candidate:
    method: Method
    thresholds: Thresholds


def can_calibrate(labels: np.ndarray) -> bool:
    return len(labels) >= FEWEST_CASES and (np.bincount(labels) >= FEWEST_OF_A_CLASS).sum() >= 2


class Contest:
    """The calibration cases, calibrated by every method: once on all, and once out of fold."""

    def __init__(
        self,
        raw: np.ndarray,
        labels: np.ndarray,
        prices: Prices,
        limits: Limits,
        only: Method | None = None,
    ) -> None:
        limits.check(prices.two_sided)
        self.prices, self.limits = prices, limits
        # Sorted, so that the order of the rows does not matter and the folds are alike.
        order = np.lexsort((labels, *raw.T))
        raw, labels = raw[order], labels[order]
        # Calibration reorders cases unless there are two sides. A confidence then needs cases
        # that no calibrator has seen, and one method.
        apart = limits.risk is not None and not prices.two_sided
        fitting = np.arange(len(raw)) % (3 if apart else 1) == 0
        order = np.flatnonzero(fitting)[np.argsort(labels[fitting], kind="stable")]
        self.labels, self.folds = labels[order], np.arange(len(order)) % FOLDS

        methods = [only] if only else methods_for(len(order), raw.shape[1])
        self.out_of_fold = {method: self._cross_fit(method, raw[order]) for method in methods}
        self.best_method = min(methods, key=self._log_loss)
        self.calibrators = {
            method: fit_calibrator(method, raw[order], self.labels)
            for method in ([self.best_method] if limits.risk else methods)
        }
        checked = ~fitting if apart else fitting
        self.cuts = {
            method: Cuts(calibrator(raw[checked]), labels[checked], prices, limits)
            for method, calibrator in self.calibrators.items()
        }

    def starting_points(self) -> list[Candidate]:
        """The optimum by the probabilities; then for each method the optimum by the labels, the
        analytic thresholds, and never abstaining."""
        points = [self._by_probabilities()]
        for method, cuts in self.cuts.items():
            rules = [analytic(self.prices), never_abstaining(self.prices)]
            with suppress(LimitsNotMet):  # another method may rank the cases less well
                rules.insert(0, cuts.optimum())
            points += [Candidate(method, thresholds) for thresholds in rules]
        return points

    def judge(self, candidate: Candidate) -> dict[str, Any]:
        decisions = self._decide(candidate)
        return {
            "cost": float(self.prices.of(decisions, self.labels).mean()),
            "review_share": float((decisions == REVIEW).mean()),
            "meets_limits": self.cuts[candidate.method].meets(candidate.thresholds),
        }

    def choose(self, cheapest: Candidate) -> Policy:
        """The cheapest trial is partly luck. It is taken only where fitting thresholds to labels
        clearly pays on cases that they were not fitted to."""
        chosen = cheapest if self._labels_pay(cheapest.method) else self._by_probabilities()
        return self.policy(chosen)

    def policy(self, candidate: Candidate) -> Policy:
        return Policy(
            calibrator=self.calibrators[candidate.method],
            thresholds=candidate.thresholds,
            prices=self.prices,
            limits=self.limits,
        )

    def _by_probabilities(self) -> Candidate:
        cuts, thresholds = self.cuts[self.best_method], analytic(self.prices)
        return Candidate(
            self.best_method, thresholds if cuts.meets(thresholds) else cuts.optimum(True)
        )

    def _labels_pay(self, method: Method) -> bool:
        probabilities = self.out_of_fold[method]
        fitted = np.empty_like(self.labels)
        for fold in range(FOLDS):
            held = self.folds == fold
            cuts = Cuts(probabilities[~held], self.labels[~held], self.prices, Limits())
            fitted[held] = cuts.optimum().decide(probabilities[held], self.prices)
        trusting = self._decide(Candidate(self.best_method, analytic(self.prices)))
        savings = self.prices.of(trusting, self.labels) - self.prices.of(fitted, self.labels)
        # The worst mistake counts towards the error, even if this sample happens to lack it.
        error = np.sqrt(len(savings) * savings.var() + self.prices.worst**2)
        return bool(savings.sum() > CLEAR_SAVING * error)

    def _decide(self, candidate: Candidate) -> np.ndarray:
        return candidate.thresholds.decide(self.out_of_fold[candidate.method], self.prices)

    def _cross_fit(self, method: Method, raw: np.ndarray) -> np.ndarray:
        calibrated = np.empty_like(raw)
        for fold in range(FOLDS):
            held = self.folds == fold
            calibrated[held] = fit_calibrator(method, raw[~held], self.labels[~held])(raw[held])
        return calibrated

    def _log_loss(self, method: Method) -> float:
        return -np.log(self.out_of_fold[method][np.arange(len(self.labels)), self.labels]).mean()
