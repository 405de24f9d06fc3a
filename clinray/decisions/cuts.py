"""Every way to cut a sample in three, from one sort and a few prefix sums."""

from functools import cached_property

import numpy as np

from clinray.decisions.costs import Prices
from clinray.decisions.limits import FEWEST_BEHIND_A_LIMIT, GRID, Limits, at_least
from clinray.decisions.policy import Thresholds
from clinray.runtime.errors import UserError


class LimitsNotMet(UserError):
    """No thresholds meet the limits."""


class Cuts:
    """Cut `i` lies below the `i`-th lowest score. Cases below cut `i` are called negative, those
    from cut `j` on are called positive, and those between are reviewed.

    Where no class is the positive one, the score is the confidence, the cases from `j` on get
    their safest class, and `i` stays 0.
    """

    def __init__(
        self, probabilities: np.ndarray, labels: np.ndarray, prices: Prices, limits: Limits
    ) -> None:
        self.prices, self.limits, self.n = prices, limits, len(labels)
        calls, scores = prices.safest(probabilities)
        if prices.two_sided:
            calls, scores = np.ones_like(calls), probabilities[:, 1]
        order = np.argsort(scores)
        self.scores, self.calls = scores[order], calls[order]
        self.labels, self.probabilities = labels[order], probabilities[order]
        self.below = np.arange(self.n + 1)
        inner = (self.scores[:-1] + self.scores[1:]) / 2
        self.values = np.r_[0, inner, 1]
        self.parts_cases = np.r_[True, (self.scores[:-1] < inner) & (inner < self.scores[1:]), True]

    def optimum(self, expected: bool = False) -> Thresholds:
        """The cheapest thresholds within the limits: by this sample's labels or, if `expected`,
        by its probabilities."""
        from scipy.ndimage import minimum_filter1d

        mistakes = np.array(self.prices.mistakes)
        by_call = self.probabilities @ mistakes if expected else mistakes[self.labels]
        called = _sums_below(by_call[self.below[:-1], self.calls])
        reviews = self.prices.review * self.below
        lowers, uppers = self._allowed
        low = np.where(lowers, _sums_below(by_call[:, 0]) - reviews, np.inf)
        high = np.where(uppers, called[-1] - called + reviews, np.inf)
        most = self._most_reviewed
        best_low = minimum_filter1d(low, most + 1, mode="nearest", origin=most // 2)
        j = int(np.argmin(best_low + high))
        if np.isinf(best_low[j] + high[j]):
            raise LimitsNotMet(
                f"No thresholds meet the limits on the {self.n:,} calibration cases: "
                f"{self._how_near()}. Relax a limit, or train a better model."
            )
        return self.thresholds_at(j - int(np.argmin(low[max(0, j - most) : j + 1][::-1])), j)

    def meets(self, thresholds: Thresholds) -> bool:
        if not self.limits.given:
            return True
        i, j = self.positions(thresholds)
        lowers, uppers = self._allowed
        return bool(lowers[i] and uppers[j] and j - i <= self._most_reviewed)

    def positions(self, thresholds: Thresholds) -> tuple[int, int]:
        j = int(np.searchsorted(self.scores, thresholds.upper, "right"))
        if thresholds.lower == thresholds.upper:
            return j, j
        return int(np.searchsorted(self.scores, thresholds.lower or 0, "left")), j

    def thresholds_at(self, i: int, j: int) -> Thresholds:
        lower = self.values[i] if self.prices.two_sided else None
        return Thresholds(lower=lower, upper=self.values[j])

    @cached_property
    def _open(self) -> np.ndarray:
        """The cuts that may be used at all."""
        if self.limits.risk is None:
            return self.parts_cases
        parting = np.flatnonzero(self.parts_cases)
        on_grid = parting[np.searchsorted(parting, np.r_[0, GRID, 1 - GRID, 1] * self.n)]
        return np.isin(self.below, on_grid)

    @cached_property
    def _most_reviewed(self) -> int:
        share, risk = self.limits.max_review, self.limits.risk
        if share is None or risk is None:
            return self.n if share is None else int(share * self.n + 1e-9)
        # One more for the gaps on either side; every pair of cuts takes a part of the risk.
        decided = np.maximum(self.n - self.below - 1, 0)
        bounds = 1 - at_least(decided, np.array(self.n), risk / self._open.sum() ** 2)
        return max(0, int((bounds <= share).sum()) - 1)

    def _reached(self, limit: str) -> np.ndarray:
        """What a limit measures at each open cut."""
        hits_below = _sums_below(self.labels == self.calls)
        hits_above = hits_below[-1] - hits_below
        right, cases = {
            "min_ppv": (hits_above, self.n - self.below),
            "min_npv": (self.below - hits_below, self.below),
            "min_sensitivity": (hits_above, np.full(self.n + 1, hits_above[0])),
        }[limit]
        reached = np.zeros(self.n + 1)
        risk = self.limits.risk and self.limits.risk / self._open.sum()
        reached[self._open] = at_least(right[self._open], cases[self._open], risk)
        if limit == "min_sensitivity":
            reached[0] = 1  # calling nobody negative misses nobody
        return reached

    @cached_property
    def _allowed(self) -> tuple[np.ndarray, np.ndarray]:
        lowers = self._open & (self.prices.two_sided | (self.below == 0))
        uppers = self._open.copy()
        for limit, least in self.limits.given.items():
            if limit != "max_review":
                side = uppers if limit == "min_ppv" else lowers
                side &= self._reached(limit) >= least
        return lowers, uppers

    def _how_near(self) -> str:
        confidence = self.limits.confidence
        how = f"with {confidence:.0%} confidence" if confidence else None
        for limit, least in self.limits.given.items():
            if limit != "max_review" and (best := self._reached(limit).max()) < least:
                how = how or f"over {FEWEST_BEHIND_A_LIMIT} or more cases"
                return f"{limit} is {least:g}, and the best that holds {how} is {best:.3f}"
        lowers, uppers = self._allowed
        nearest_lower = np.maximum.accumulate(np.where(lowers, self.below, -np.inf))
        fewest = np.where(uppers, self.below - nearest_lower, np.inf).min()
        if np.isinf(fewest):
            return "each can be met alone, but not with the others"
        room = f" ({self._most_reviewed / self.n:.3f} of these, {how})" if how else ""
        limit = f"max_review is {self.limits.max_review:g}{room}"
        return f"{limit}, and the others take {fewest / self.n:.3f}"


def _sums_below(values: np.ndarray) -> np.ndarray:
    return np.r_[0, values.cumsum()]
