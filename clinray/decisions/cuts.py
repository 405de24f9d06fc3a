"""Every way to cut a sample in three, from one sort and two prefix sums."""

import numpy as np

from clinray.decisions.costs import FEWEST_BEHIND_A_LIMIT, Costs, Limits
from clinray.decisions.policy import Thresholds
from clinray.runtime.errors import UserError


class LimitsNotMet(UserError):
    def __init__(self, how_near: str) -> None:
        super().__init__(
            f"No thresholds meet the limits on the calibration cases: {how_near}. "
            "Relax a limit, or train a better model."
        )


class Cuts:
    """Cut `i` lies below the `i`-th lowest score. Cases below cut `i` are called negative, those
    from cut `j` on are called positive, and those between are reviewed.

    Where no class is the positive one, the score is the model's confidence, a hit is a right
    answer, and `i` stays 0.
    """

    def __init__(self, probabilities: np.ndarray, labels: np.ndarray, two_sided: bool) -> None:
        self.two_sided = two_sided
        scores = probabilities[:, 1] if two_sided else probabilities.max(axis=1)
        hits = labels == (1 if two_sided else probabilities.argmax(axis=1))
        order = np.argsort(scores)
        self.scores, self.n = scores[order], len(scores)
        self.below = np.arange(self.n + 1)
        self.hits_below = np.concatenate([[0], hits[order].cumsum()])
        self.above = self.n - self.below
        self.hits_above = self.hits_below[-1] - self.hits_below
        self.values = np.concatenate([[0], (self.scores[:-1] + self.scores[1:]) / 2, [1]])
        inner = self.values[1:-1]
        self.parts_cases = np.r_[True, (self.scores[:-1] < inner) & (inner < self.scores[1:]), True]

    def optimum(self, costs: Costs, limits: Limits) -> Thresholds:
        """The cheapest thresholds on this very sample, within the limits."""
        from scipy.ndimage import minimum_filter1d

        lowers, uppers = self._allowed(limits)
        miss = costs.false_positive if self.two_sided else costs.wrong_class
        reviews = costs.review * self.below
        low = np.where(lowers, costs.false_negative * self.hits_below - reviews, np.inf)
        high = np.where(uppers, miss * (self.above - self.hits_above) + reviews, np.inf)
        most = self._most_reviewed(limits)
        best_low = minimum_filter1d(low, most + 1, mode="nearest", origin=most // 2)
        j = int(np.argmin(best_low + high))
        if np.isinf(best_low[j] + high[j]):
            raise LimitsNotMet(self._how_near(limits))
        i = j - int(np.argmin(low[max(0, j - most) : j + 1][::-1]))
        return Thresholds(lower=self.values[i] if self.two_sided else None, upper=self.values[j])

    def meets(self, thresholds: Thresholds, limits: Limits) -> bool:
        i, j = self.positions(thresholds)
        lowers, uppers = self._allowed(limits)
        return bool(lowers[i] and uppers[j] and j - i <= self._most_reviewed(limits))

    def positions(self, thresholds: Thresholds) -> tuple[int, int]:
        j = int(np.searchsorted(self.scores, thresholds.upper, "right"))
        if thresholds.lower == thresholds.upper:
            return j, j
        return int(np.searchsorted(self.scores, thresholds.lower or 0, "left")), j

    def _most_reviewed(self, limits: Limits) -> int:
        return self.n if limits.max_review is None else int(limits.max_review * self.n + 1e-9)

    def _reached(self, limit: str) -> np.ndarray:
        """What a limit measures at each cut, or 0 where too few cases stand behind it."""
        right, cases = {
            "min_ppv": (self.hits_above, self.above),
            "min_npv": (self.below - self.hits_below, self.below),
            "min_sensitivity": (self.hits_above, np.full(self.n + 1, self.hits_above[0])),
        }[limit]
        return np.where(cases >= FEWEST_BEHIND_A_LIMIT, right / np.maximum(cases, 1), 0)

    def _allowed(self, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
        lowers = self.parts_cases & (self.two_sided | (self.below == 0))
        uppers = self.parts_cases.copy()
        for limit, least in limits.given.items():
            if limit != "max_review":
                side = uppers if limit == "min_ppv" else lowers
                side &= self._reached(limit) >= least
        return lowers, uppers

    def _how_near(self, limits: Limits) -> str:
        for limit, least in limits.given.items():
            if limit != "max_review":
                best = self._reached(limit)[self.parts_cases].max()
                if best < least:
                    return (
                        f"{limit} is {least:g}, and the best that holds over "
                        f"{FEWEST_BEHIND_A_LIMIT} or more cases is {best:.3f}"
                    )
        lowers, uppers = self._allowed(limits)
        nearest_lower = np.maximum.accumulate(np.where(lowers, self.below, -np.inf))
        fewest = np.where(uppers, self.below - nearest_lower, np.inf).min()
        if np.isinf(fewest):
            return "each can be met alone, but not with the others"
        return f"max_review is {limits.max_review:g}, and the others take {fewest / self.n:.3f}"
