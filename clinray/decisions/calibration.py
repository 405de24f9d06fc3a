"""Calibrators. With two classes each is strictly increasing, so it never reorders cases."""

from typing import Literal

import numpy as np

from clinray.runtime.errors import UserError
from clinray.runtime.settings import Settings

Method = Literal["none", "temperature", "sigmoid", "beta", "isotonic"]

# Thresholds of 0 and 1 mean "never", so no probability may reach them.
EDGE = 1e-12
ISOTONIC_FROM = 500
SCALES = (1e-3, 1e3)


class Calibrator(Settings):
    """softmax(scale * log p + bias), or for isotonic a line through knots in log-odds."""

    method: Method
    scale: list[float] = [1.0]
    bias: list[float] = [0.0]
    knots: list[float] = []
    heights: list[float] = []

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        logs = _logs(probabilities)
        if self.knots:
            positive = np.interp(logs[:, 1] - logs[:, 0], self.knots, self.heights)
            calibrated = np.column_stack([1 - positive, positive])
        else:
            calibrated = np.exp(_log_softmax(logs * self.scale + self.bias))
        return calibrated.clip(EDGE, 1 - EDGE)


def methods_for(n_cases: int, n_classes: int) -> list[Method]:
    """From the fewest parameters to the most."""
    methods: list[Method] = ["none", "temperature", "sigmoid", "beta"]
    return [*methods, "isotonic"] if n_classes == 2 and n_cases >= ISOTONIC_FROM else methods


def fit_calibrator(method: Method, probabilities: np.ndarray, labels: np.ndarray) -> Calibrator:
    if method == "none":
        return Calibrator(method=method)
    logs = _logs(probabilities)
    targets = np.asfortranarray(_softened(labels, logs.shape[1]))
    if method == "isotonic":
        if logs.shape[1] > 2:
            raise UserError("Isotonic calibration is for two classes. Change decide.calibration.")
        return _fit_isotonic(logs[:, 1] - logs[:, 0], targets[:, 1])
    return _fit_logistic(method, logs, targets)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    # Stored class by class, since numpy is slow to sum along many short rows.
    return np.log(probabilities.clip(min=EDGE), order="F")


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def _softened(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Platt's targets, which keep a perfectly separated sample from yielding certainty."""
    doubt = 1 / (np.bincount(labels, minlength=n_classes)[labels, None] + 2)
    return np.where(np.eye(n_classes, dtype=bool)[labels], 1 - doubt, doubt / (n_classes - 1))


def _fit_logistic(method: Method, logs: np.ndarray, targets: np.ndarray) -> Calibrator:
    # Not scikit-learn's regression: the scales must stay positive, and may be shared.
    from scipy.optimize import minimize

    n_classes = logs.shape[1]
    n_scales = n_classes if method == "beta" else 1

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        predicted = _log_softmax(logs * parameters[:n_scales] + parameters[n_scales:])
        error = np.exp(predicted) - targets
        by_scale = (error * logs).sum(axis=0).reshape(n_scales, -1).sum(axis=1)
        return -(targets * predicted).sum(), np.concatenate([by_scale, error.sum(axis=0)])

    biases = (0, 0) if method == "temperature" else (None, None)
    fitted = minimize(
        loss_and_gradient,
        np.concatenate([np.ones(n_scales), np.zeros(n_classes)]),
        jac=True,
        method="L-BFGS-B",
        bounds=[SCALES] * n_scales + [biases] * n_classes,
    ).x.tolist()
    return Calibrator(method=method, scale=fitted[:n_scales], bias=fitted[n_scales:])


def _fit_isotonic(log_odds: np.ndarray, targets: np.ndarray) -> Calibrator:
    """Centred isotonic regression: one knot a step, so that the line always rises."""
    from scipy.optimize import isotonic_regression

    _, places, ties = np.unique(log_odds, return_inverse=True, return_counts=True)
    fitted = isotonic_regression(np.bincount(places, targets) / ties, weights=ties).x[places]
    heights, step = np.unique(fitted.round(10), return_inverse=True)
    knots = np.bincount(step, log_odds) / np.bincount(step)
    far = 1 - np.log(EDGE)
    return Calibrator(method="isotonic", knots=[-far, *knots, far], heights=[0, *heights, 1])
