"""Judging a calibration method and thresholds by cross-validated cost, and choosing among them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clinray.decisions.calibration import Method, fit_calibrator, methods_for
from clinray.decisions.costs import REVIEW, Costs, Limits
from clinray.decisions.cuts import Cuts, LimitsNotMet
from clinray.decisions.policy import Policy, Thresholds, analytic, never_abstaining
from clinray.runtime.errors import UserError

FEWEST_CASES = 20
FEWEST_OF_A_CLASS = 3
FOLDS = 5
# The best of many trials is partly luck. To beat the analytic thresholds, a trial must save this
# many standard errors.
CLEAR_SAVING = 2.0


@dataclass(frozen=True)
class Candidate:
    method: Method
    thresholds: Thresholds


def can_calibrate(labels: np.ndarray) -> bool:
    return len(labels) >= FEWEST_CASES and (np.bincount(labels) >= FEWEST_OF_A_CLASS).sum() >= 2


def check_limits(limits: Limits, two_sided: bool) -> None:
    if not two_sided and (sided := limits.given.keys() & {"min_npv", "min_sensitivity"}):
        raise UserError(
            f"The limit {min(sided)} needs a yes-or-no task. Remove it or, with two classes, "
            "name the positive one as label.positive."
        )


class Contest:
    """The calibration cases, calibrated by every method: once on all, and once out of fold."""

    def __init__(
        self, raw: np.ndarray, labels: np.ndarray, costs: Costs, limits: Limits, two_sided: bool
    ) -> None:
        check_limits(limits, two_sided)
        # Sorted, so that the folds are alike and the order of the rows does not matter.
        order = np.lexsort((*raw.T, labels))
        raw, self.labels = raw[order], labels[order]
        self.costs, self.limits, self.two_sided = costs, limits, two_sided
        self.methods = methods_for(*raw.shape)
        self.calibrators = {m: fit_calibrator(m, raw, self.labels) for m in self.methods}
        self.cuts = {m: Cuts(c(raw), self.labels, two_sided) for m, c in self.calibrators.items()}
        self.out_of_fold = {m: np.empty_like(raw) for m in self.methods}
        for fold in range(FOLDS):
            held = np.arange(len(raw)) % FOLDS == fold
            for method in self.methods:
                calibrator = fit_calibrator(method, raw[~held], self.labels[~held])
                self.out_of_fold[method][held] = calibrator(raw[held])

    def starting_points(self) -> list[Candidate]:
        """For each method: the sample's optimum, the analytic thresholds, and never abstaining."""
        points, refusals = [], []
        for method, cuts in self.cuts.items():
            try:
                optimum = cuts.optimum(self.costs, self.limits)
            except LimitsNotMet as refusal:
                refusals.append(refusal)
                continue
            rules = [rule(self.costs, self.two_sided) for rule in (analytic, never_abstaining)]
            points += [Candidate(method, thresholds) for thresholds in (optimum, *rules)]
        if not points:
            raise refusals[0]
        return points

    def judge(self, candidate: Candidate) -> dict[str, Any]:
        decisions = candidate.thresholds.decide(self.out_of_fold[candidate.method])
        return {
            "cost": float(self._costs(candidate).mean()),
            "review_share": float((decisions == REVIEW).mean()),
            "meets_limits": self._meets_limits(candidate),
        }

    def choose(self, cheapest: Candidate) -> Policy:
        """The cheapest trial if it is clearly better, or else the analytic thresholds on the
        best-calibrated probabilities."""
        from sklearn.metrics import log_loss

        classes = np.arange(self.out_of_fold["none"].shape[1])
        losses = {m: log_loss(self.labels, p, labels=classes) for m, p in self.out_of_fold.items()}
        chosen = Candidate(
            min(losses, key=losses.__getitem__), analytic(self.costs, self.two_sided)
        )
        savings = self._costs(chosen) - self._costs(cheapest)
        clear = savings.mean() > CLEAR_SAVING * savings.std() / np.sqrt(len(savings))
        if clear or not self._meets_limits(chosen):
            chosen = self._restated(cheapest, chosen.method)
        return Policy(
            calibrator=self.calibrators[chosen.method],
            thresholds=chosen.thresholds,
            costs=self.costs,
            limits=self.limits,
        )

    def _restated(self, candidate: Candidate, method: Method) -> Candidate:
        """The same decisions on a better method's probabilities, where the two rank alike."""
        source, target = self.cuts[candidate.method], self.cuts[method]
        i, j = source.positions(candidate.thresholds)
        if not (self.two_sided and target.parts_cases[i] and target.parts_cases[j]):
            return candidate
        restated = Candidate(method, Thresholds(lower=target.values[i], upper=target.values[j]))
        return restated if self._meets_limits(restated) else candidate

    def _costs(self, candidate: Candidate) -> np.ndarray:
        decisions = candidate.thresholds.decide(self.out_of_fold[candidate.method])
        return self.costs.of(decisions, self.labels, self.two_sided)

    def _meets_limits(self, candidate: Candidate) -> bool:
        cuts = self.cuts[candidate.method]
        return not self.limits.given or cuts.meets(candidate.thresholds, self.limits)
