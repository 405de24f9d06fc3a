"""The rule that turns a model's probabilities into a class or a review."""

import numpy as np

from clinray.decisions.calibration import Calibrator
from clinray.decisions.costs import REVIEW, Costs, Limits
from clinray.runtime.settings import Settings


class Thresholds(Settings):
    """Two-sided: negative below `lower`, positive above `upper`, review between them.

    With no `lower`: the likeliest class if its probability is above `upper`, or else review.
    """

    lower: float | None
    upper: float

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.lower is None:
            sure = probabilities.max(axis=1) > self.upper
            return np.where(sure, probabilities.argmax(axis=1), REVIEW)
        positive = probabilities[:, 1]
        negative = (positive < self.lower) | (self.lower == self.upper)
        return np.where(positive > self.upper, 1, np.where(negative, 0, REVIEW))


def never_abstaining(costs: Costs, two_sided: bool) -> Thresholds:
    if not two_sided:
        return Thresholds(lower=None, upper=0)
    even = costs.false_positive / (costs.false_positive + costs.false_negative)
    return Thresholds(lower=even, upper=even)


def analytic(costs: Costs, two_sided: bool) -> Thresholds:
    """The best thresholds if the probabilities are true."""
    if not two_sided:
        return Thresholds(lower=None, upper=max(0, 1 - costs.review / costs.wrong_class))
    lower, upper = costs.review / costs.false_negative, 1 - costs.review / costs.false_positive
    return Thresholds(lower=lower, upper=upper) if lower < upper else never_abstaining(costs, True)


class Policy(Settings):
    calibrator: Calibrator
    thresholds: Thresholds
    costs: Costs
    limits: Limits

    @property
    def two_sided(self) -> bool:
        return self.thresholds.lower is not None

    def decide(self, raw: np.ndarray) -> np.ndarray:
        return self.thresholds.decide(self.calibrator(raw))

    def decide_all(self, raw: np.ndarray) -> np.ndarray:
        """The decisions if there were nobody to review."""
        return never_abstaining(self.costs, self.two_sided).decide(self.calibrator(raw))

    def cost(self, raw: np.ndarray, labels: np.ndarray) -> float:
        return float(self.costs.of(self.decide(raw), labels, self.two_sided).mean())
