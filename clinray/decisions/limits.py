"""Limits that decisions must keep, and the bounds that make them hold with a stated confidence."""

import numpy as np
from pydantic import Field

from clinray.runtime.errors import UserError
from clinray.runtime.settings import Settings

# A share of a handful of cases shows nothing.
FEWEST_BEHIND_A_LIMIT = 10
# With a confidence, thresholds lie at these shares of the cases from either end. They are fixed
# before any label is seen, so the risk can be split among them.
GRID = np.array([0.01, 0.02, 0.035, *np.arange(0.05, 0.51, 0.05)])


class Limits(Settings):
    max_review: float | None = Field(None, ge=0, le=1)
    # Where no class is the positive one, this is the share of all decisions that are right.
    min_ppv: float | None = Field(None, gt=0, le=1)
    min_npv: float | None = Field(None, gt=0, le=1)
    # A positive case that goes to review counts as found.
    min_sensitivity: float | None = Field(None, gt=0, le=1)
    # The chance that all the limits hold on new cases. Unset, they hold on the calibration cases.
    confidence: float | None = Field(None, ge=0.5, lt=1)

    @property
    def given(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True, exclude={"confidence"})

    @property
    def risk(self) -> float | None:
        """The chance of failing that each limit may take."""
        return (1 - self.confidence) / len(self.given) if self.confidence and self.given else None

    def check(self, two_sided: bool) -> None:
        if not two_sided and (sided := self.given.keys() & {"min_npv", "min_sensitivity"}):
            raise UserError(
                f"The limit {min(sided)} needs a yes-or-no task. Remove it or, with two classes, "
                "name the positive one as label.positive."
            )


def at_least(right: np.ndarray, cases: np.ndarray, risk: float | None) -> np.ndarray:
    """The share that is right or, given a risk, Clopper and Pearson's lower bound on it."""
    from scipy.special import betaincinv

    if risk is None:
        return np.where(cases >= FEWEST_BEHIND_A_LIMIT, right / np.maximum(cases, 1), 0)
    return np.where(right > 0, betaincinv(np.maximum(right, 1), cases - right + 1, risk), 0)
