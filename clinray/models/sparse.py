"""The models on counts of terms: logistic regression, the SVM and the perceptron.

scikit-learn fits them. Each is then kept as plain layers of weights, so no pickle is needed.
"""

import json
import warnings
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load, save
from scipy import sparse
from scipy.special import softmax

from clinray.cohorts.labels import UNKNOWN, Targets
from clinray.encoder.pace import Pace
from clinray.models.interface import Lesson
from clinray.models.settings import KINDS, MlpSettings, SparseSettings, SvmSettings, TermSettings
from clinray.models.terms import learn_terms, vectorize
from clinray.records.lists import nest, offsets_of, unnest
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, open_parquet, parquet_bytes
from clinray.runtime.spool import fetch, stow
from clinray.runtime.stages import fan_out

TERMS = "terms.parquet"
WEIGHTS = "weights.safetensors"
CONFIG = "sparse.json"
FEWEST_FOR_EARLY_STOPPING = 500
TOP_TERMS = 8

Layers = list[tuple[np.ndarray, np.ndarray]]  # weights (inputs, outputs), and biases


class Sparse:
    pace = Pace(core=5e6)

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.config = json.loads((folder / CONFIG).read_bytes())
        settings = KINDS[self.config["settings"]["kind"]].model_validate(self.config["settings"])
        assert isinstance(settings, TermSettings)
        self.settings = settings

    @staticmethod
    def fit(settings: SparseSettings, lesson: Lesson, folder: Location) -> None:
        terms = pa.concat_tables(learn_terms(settings, lesson, kind) for kind in lesson.inputs)
        if not len(terms):
            raise UserError(
                f"No word is shared by {settings.fewest_patients} patients in the training split. "
                "Check that the text column holds the notes, and add more patients."
            )
        folder.mkdir(parents=True)
        (folder / TERMS).write_bytes(parquet_bytes(terms))
        stage = partial(_stow_features, settings, terms, lesson.work / "features")
        places = pa.concat_tables(fan_out(stage, lesson.blocks(), on_ray=lesson.on_ray))
        # The matrix grows with the text, so a worker holds it and not the driver.
        solve = partial(_solve, settings, len(terms), lesson.labels, folder)
        (shape,) = fan_out(solve, [places.sort_by("number")], on_ray=lesson.on_ray)
        config = {"settings": settings.model_dump(), **shape.to_pylist()[0]}
        (folder / CONFIG).write_bytes(json.dumps(config).encode())

    @cached_property
    def terms(self) -> pa.Table:
        return open_parquet(self.folder / TERMS).read()

    @cached_property
    def layers(self) -> list[Layers]:
        """For each target."""
        saved = load((self.folder / WEIGHTS).read_bytes())
        return [
            [
                (saved[f"{t}.{d}.weights"], saved[f"{t}.{d}.biases"])
                for d in range(self.config["depth"])
            ]
            for t in range(self.config["targets"])
        ]

    def findings(self, targets: Targets) -> dict[str, Any]:
        """The regression's top terms, for each class or, with several labels, for each label."""
        if not self.settings.is_baseline:
            return {}
        weights = [w - w.mean(axis=1, keepdims=True) for ((w, _),) in self.layers]
        by_label = dict(zip(targets.shown_classes, weights[0].T, strict=True))
        if len(targets.names) > 1:
            by_label = {name: w[:, 1] for name, w in zip(targets.names, weights, strict=True)}
        terms = self.terms.to_pandas()
        top_terms = {
            label: {
                str(kind): rows.query("weight > 0").nlargest(TOP_TERMS, "weight")["term"].tolist()
                for kind, rows in terms.assign(weight=weight).groupby("kind", sort=False)
            }
            for label, weight in by_label.items()
        }
        return {"top_terms": top_terms}

    def prepare(self, examples: pa.Table) -> pa.Table:
        return _prepare(self.settings, self.terms, examples)

    def predict(self, features: pa.Table) -> np.ndarray:
        matrix, by_target = _matrix(features, len(self.terms)), []
        for layers in self.layers:
            x = matrix
            for depth, (weights, biases) in enumerate(layers):
                x = (np.maximum(x, 0) if depth else x) @ weights + biases
            by_target.append(softmax(x, axis=1))
        return np.stack(by_target, axis=1)


def _solve(
    settings: SparseSettings, n_terms: int, labels: np.ndarray, folder: Location, places: pa.Table
) -> pa.Table:
    """Save the weights, and return their shape."""
    matrix = _matrix(fetch(places), n_terms)
    by_target = [_fit_layers(settings, matrix[y != UNKNOWN], y[y != UNKNOWN]) for y in labels.T]
    tensors = {
        f"{target}.{depth}.{part}": np.ascontiguousarray(values, np.float32)
        for target, layers in enumerate(by_target)
        for depth, layer in enumerate(layers)
        for part, values in zip(("weights", "biases"), layer, strict=True)
    }
    (folder / WEIGHTS).write_bytes(save(tensors))
    return pa.table({"targets": [len(by_target)], "depth": [len(by_target[0])]})


def _fit_layers(settings: SparseSettings, matrix: sparse.csr_matrix, labels: np.ndarray) -> Layers:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.svm import LinearSVC

    if isinstance(settings, MlpSettings):
        stops_early = len(labels) >= FEWEST_FOR_EARLY_STOPPING and np.bincount(labels).min() > 1
        network = MLPClassifier(
            settings.hidden,
            batch_size=min(32, len(labels)),
            max_iter=settings.epochs,
            early_stopping=bool(stops_early),
            n_iter_no_change=3,
            random_state=settings.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(matrix.astype(np.float32), labels)
        layers = list(zip(network.coefs_, network.intercepts_, strict=True))
    else:
        linear = (
            LinearSVC(C=settings.c, random_state=settings.seed)
            if isinstance(settings, SvmSettings)
            else LogisticRegression(C=settings.c, max_iter=1000)
        ).fit(matrix, labels)
        layers = [(linear.coef_.T, linear.intercept_)]
    weights, biases = layers[-1]
    if len(biases) == 1:  # of two classes, scikit-learn keeps the second only
        layers[-1] = np.hstack([0 * weights, weights]), np.r_[0, biases]
    return layers


def _prepare(settings: TermSettings, terms: pa.Table, examples: pa.Table) -> pa.Table:
    matrix = vectorize(settings, terms, examples)
    lengths = np.diff(matrix.indptr)
    return pa.table(
        {
            "terms": nest(pa.array(matrix.indices, pa.int32()), lengths),
            "values": nest(pa.array(matrix.data.astype(np.float32)), lengths),
            "tokens_dropped": np.zeros(len(examples), np.int64),
        }
    )


def _stow_features(
    settings: TermSettings, terms: pa.Table, folder: Location, block: pa.Table
) -> pa.Table:
    places = stow(_prepare(settings, terms, fetch(block)), folder)
    return pa.table({**places, "number": block["number"]})


def _matrix(features: pa.Table, n_terms: int) -> sparse.csr_matrix:
    (terms, lengths), (values, _) = unnest(features["terms"]), unnest(features["values"])
    parts = values.to_numpy().astype(np.float64), terms.to_numpy().copy(), offsets_of(lengths)
    return sparse.csr_matrix(parts, (len(features), n_terms))
