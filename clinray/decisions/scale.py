"""Scores on a scale of the user's own, to probabilities and back."""

import numpy as np

from clinray.decisions.cuts import Cuts
from clinray.decisions.policy import Policy, Thresholds


def as_probabilities(scores: np.ndarray) -> np.ndarray:
    """Two columns, in the order of the scores. Scores beyond 0 and 1 are squeezed in between."""
    if scores.min() < 0 or scores.max() > 1:
        standard = (scores - scores.mean()) / (scores.std() or 1)
        scores = 1 / (1 + np.exp(-standard.clip(-25, 25)))
    return np.column_stack([1 - scores, scores])


def on_own_scale(policy: Policy, scores: np.ndarray, labels: np.ndarray) -> Thresholds:
    """Thresholds that part `scores` as the policy parts their calibrated probabilities."""
    cuts = Cuts(policy.calibrator(as_probabilities(scores)), labels, policy.prices, policy.limits)
    i, j = cuts.positions(policy.thresholds)
    ordered = np.sort(scores)
    # The ends lie just outside the scores, so that all of them can fall on one side.
    below, above = np.nextafter(ordered[[0, -1]], [-np.inf, np.inf])
    values = np.r_[min(0, below), (ordered[:-1] + ordered[1:]) / 2, max(1, above)]
    return Thresholds(lower=values[i], upper=values[j])
