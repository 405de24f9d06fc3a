"""The rule that turns a model's probabilities into a class or a review."""

import numpy as np
from pydantic import Field

from clinray.decisions.calibration import Calibrator, Method
from clinray.decisions.costs import REVIEW, Prices
from clinray.decisions.limits import Limits
from clinray.runtime.errors import UserError
from clinray.runtime.settings import Settings


class Thresholds(Settings):
    """Two-sided: negative below `lower`, positive above `upper`, review between them.

    With no `lower`: the safest class if the confidence in it is above `upper`, or else review.
    """

    lower: float | None
    upper: float

    def decide(self, probabilities: np.ndarray, prices: Prices) -> np.ndarray:
        if self.lower is None:
            choice, confidence = prices.safest(probabilities)
            return np.where(confidence > self.upper, choice, REVIEW)
        positive = probabilities[:, 1]
        negative = (positive < self.lower) | (self.lower == self.upper)
        return np.where(positive > self.upper, 1, np.where(negative, 0, REVIEW))


class Fixed(Settings):
    """What a task sets itself, in place of the search."""

    calibration: Method | None = None
    lower: float | None = Field(None, ge=0, le=1)
    upper: float | None = Field(None, ge=0, le=1)

    def thresholds(self, two_sided: bool) -> Thresholds | None:
        if self.lower is None and self.upper is None:
            return None
        if (
            self.upper is None
            or two_sided == (self.lower is None)
            or (self.lower or 0) > self.upper
        ):
            form = "lower and upper, in that order" if two_sided else "upper alone"
            raise UserError(f"decide: this task's thresholds are {form}.")
        return Thresholds(lower=self.lower, upper=self.upper)


def never_abstaining(prices: Prices) -> Thresholds:
    if not prices.two_sided:
        return Thresholds(lower=None, upper=0)
    even = prices.false_positive / (prices.false_positive + prices.false_negative)
    return Thresholds(lower=even, upper=even)


def analytic(prices: Prices) -> Thresholds:
    """The best thresholds if the probabilities are true."""
    if not prices.two_sided:
        return Thresholds(lower=None, upper=max(0, 1 - prices.review / prices.worst))
    lower, upper = prices.review / prices.false_negative, 1 - prices.review / prices.false_positive
    return Thresholds(lower=lower, upper=upper) if lower < upper else never_abstaining(prices)


class Policy(Settings):
    calibrator: Calibrator
    thresholds: Thresholds
    prices: Prices
    limits: Limits

    def decide(self, raw: np.ndarray) -> np.ndarray:
        return self.thresholds.decide(self.calibrator(raw), self.prices)

    def decide_all(self, raw: np.ndarray) -> np.ndarray:
        """The decisions if there were nobody to review."""
        return never_abstaining(self.prices).decide(self.calibrator(raw), self.prices)

    def cost(self, raw: np.ndarray, labels: np.ndarray) -> float:
        return float(self.prices.of(self.decide(raw), labels).mean())
