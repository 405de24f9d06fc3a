"""What mistakes and reviews cost, and the limits that decisions must keep."""

import numpy as np
from pydantic import Field

from clinray.runtime.settings import Settings

REVIEW = -1  # the decision that is no class
# A share of a handful of cases shows nothing.
FEWEST_BEHIND_A_LIMIT = 10


class Costs(Settings):
    """In any unit. Only the ratios matter."""

    false_positive: float = Field(gt=0)
    false_negative: float = Field(gt=0)
    review: float = Field(ge=0)

    @property
    def wrong_class(self) -> float:
        return max(self.false_positive, self.false_negative)

    def of(self, decisions: np.ndarray, labels: np.ndarray, two_sided: bool) -> np.ndarray:
        """Each case's cost. `two_sided` says that class 0 is negative and class 1 positive."""
        mistake = np.where(decisions == 1, self.false_positive, self.false_negative)
        wrong = (decisions != labels) * (mistake if two_sided else self.wrong_class)
        return np.where(decisions == REVIEW, self.review, wrong)


class Limits(Settings):
    max_review: float | None = Field(None, ge=0, le=1)
    # Where no class is the positive one, this is the share of all decisions that are right.
    min_ppv: float | None = Field(None, gt=0, le=1)
    min_npv: float | None = Field(None, gt=0, le=1)
    # A positive case that goes to review counts as found.
    min_sensitivity: float | None = Field(None, gt=0, le=1)

    @property
    def given(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)
