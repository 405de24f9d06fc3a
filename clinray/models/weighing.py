"""The classifier over concepts' answers. scikit-learn fits it, and it is kept as plain arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from safetensors.numpy import load, save
from scipy.special import logsumexp

from clinray.cohorts.labels import UNKNOWN
from clinray.models.settings import ConceptSettings
from clinray.runtime.files import Location

TREES, DEPTH, SHRINKAGE = 200, 3, 0.05
ROWS_AT_ONCE = 2000


@dataclass(frozen=True)
class Weighing:
    """Answers are (examples, concepts), each a place in ANSWERS."""

    targets: list[dict[str, np.ndarray]]

    @classmethod
    def fit(cls, settings: ConceptSettings, answers: np.ndarray, labels: np.ndarray) -> Self:
        x, fit = _one_hot(answers), _logistic if settings.classifier == "logistic" else _boosting
        return cls([fit(settings, x[y != UNKNOWN], y[y != UNKNOWN]) for y in labels.T])

    @classmethod
    def load(cls, file: Location) -> Self:
        targets: dict[int, dict[str, np.ndarray]] = {}
        for key, array in load(file.read_bytes()).items():
            target, name = key.split(".")
            targets.setdefault(int(target), {})[name] = array
        return cls([targets[t] for t in sorted(targets)])

    def save(self, file: Location) -> None:
        named = (
            (f"{t}.{n}", a) for t, arrays in enumerate(self.targets) for n, a in arrays.items()
        )
        file.write_bytes(save({name: np.ascontiguousarray(array) for name, array in named}))

    def logits(self, answers: np.ndarray) -> np.ndarray:
        """(examples, targets, classes)."""
        pieces = map(_one_hot, np.split(answers, range(ROWS_AT_ONCE, len(answers), ROWS_AT_ONCE)))
        return np.concatenate([np.stack([_logits(t, x) for t in self.targets], 1) for x in pieces])

    def effects(self, answers: np.ndarray) -> np.ndarray:
        """For one example, (concepts, targets, classes): how far a class's log-odds would fall if
        the answer were no."""
        found = np.flatnonzero(answers)
        variants = np.tile(answers, (len(found) + 1, 1))
        variants[np.arange(len(found)), found] = 0
        logits = self.logits(variants)
        others = np.where(np.eye(logits.shape[2], dtype=bool), -np.inf, logits[:, :, None])
        odds = logits - logsumexp(others, axis=3)
        effects = np.zeros((len(answers), *odds.shape[1:]))
        effects[found] = odds[-1] - odds[:-1]
        return effects


def _one_hot(answers: np.ndarray) -> np.ndarray:
    return np.hstack([answers == 1, answers == 2]).astype(np.float32)


def _logits(arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    if "weights" in arrays:
        logits = x @ arrays["weights"] + arrays["bias"]
    else:
        nodes = np.broadcast_to(arrays["roots"], (len(x), *arrays["roots"].shape))
        for _ in range(DEPTH):
            is_set = x[np.arange(len(x))[:, None, None], arrays["features"][nodes]]
            nodes = arrays["children"][nodes, is_set.astype(int)]
        logits = arrays["values"][nodes].sum(1) + arrays["bias"]
    # Of two classes, scikit-learn keeps the second only.
    return np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits


def _logistic(settings: ConceptSettings, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(C=settings.c, max_iter=1000).fit(x, y)
    return {"weights": fitted.coef_.T.astype(float), "bias": fitted.intercept_.astype(float)}


def _boosting(settings: ConceptSettings, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """All trees' nodes end to end. A leaf is its own child."""
    from sklearn.ensemble import GradientBoostingClassifier

    fitted = GradientBoostingClassifier(
        n_estimators=TREES, max_depth=DEPTH, learning_rate=SHRINKAGE, random_state=settings.seed
    ).fit(x, y)
    trees: list[Any] = [estimator.tree_ for estimator in fitted.estimators_.ravel()]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
    own = [np.where(c < 0, np.arange(len(c))[:, None], c) for c in children]
    arrays = {
        "roots": roots.reshape(fitted.estimators_.shape),
        "children": np.concatenate([c + root for c, root in zip(own, roots, strict=True)]),
        "features": np.concatenate([tree.feature.clip(0) for tree in trees]),
        "values": SHRINKAGE * np.concatenate([tree.value.ravel() for tree in trees]),
        "bias": np.zeros(fitted.estimators_.shape[1]),
    }
    start = fitted.decision_function(x[:1]).ravel()
    return arrays | {"bias": start - _logits(arrays, x[:1])[0, -len(start) :]}
