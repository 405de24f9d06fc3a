"""What mistakes and reviews cost."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from clinray.records.cells import find_class
from clinray.runtime.errors import UserError
from clinray.runtime.settings import Settings

REVIEW = -1  # the decision that is no class


class Prices(Settings):
    """Costs for one set of classes. If `two_sided`, class 0 is negative and class 1 positive."""

    mistakes: list[list[float]]  # by true class, then by the class called
    review: float
    two_sided: bool

    @property
    def false_positive(self) -> float:
        return self.mistakes[0][1]

    @property
    def false_negative(self) -> float:
        return self.mistakes[1][0]

    @property
    def worst(self) -> float:
        return max(map(max, self.mistakes))

    def of(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each case's cost."""
        return np.where(
            decisions == REVIEW, self.review, np.array(self.mistakes)[labels, decisions]
        )

    def safest(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class of least expected cost, and the confidence in it: 1 - that cost / the worst.

        If all mistakes cost the same, these are the likeliest class and its probability.
        """
        risks = probabilities @ np.array(self.mistakes)
        return risks.argmin(axis=1), 1 - risks.min(axis=1) / self.worst


class Costs(Settings):
    """In any unit. Only the ratios matter."""

    false_positive: float | None = Field(None, gt=0)
    false_negative: float | None = Field(None, gt=0)
    review: float = Field(ge=0)
    # By true class, then by the class called. The two costs above fill in the rest.
    matrix: dict[str, dict[str, Annotated[float, Field(gt=0)]]] = {}

    def prices(self, classes: Sequence[str], two_sided: bool) -> Prices:
        errors = np.array([self.false_positive, self.false_negative], float)
        mistakes = np.full((len(classes), len(classes)), np.fmax(*errors))
        if two_sided:
            mistakes[0, 1], mistakes[1, 0] = errors
        for truth, row in self.matrix.items():
            for called, cost in row.items():
                place = tuple(find_class(name, classes, "costs.matrix") for name in (truth, called))
                if place[0] == place[1]:
                    raise UserError(f"costs.matrix: calling '{truth}' '{called}' is no mistake.")
                mistakes[place] = cost
        np.fill_diagonal(mistakes, 0)
        for truth_at, called_at in np.argwhere(np.isnan(mistakes)):
            raise UserError(
                f"There is no cost for calling '{classes[truth_at]}' '{classes[called_at]}'. Give "
                "the costs false_positive and false_negative, or a whole costs.matrix."
            )
        return Prices(mistakes=mistakes.tolist(), review=self.review, two_sided=two_sided)
