"""What every kind of model offers. Nothing above this package knows the kinds apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.labels import Targets
from clinray.encoder.pace import Pace
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location
from clinray.runtime.spool import places_of

NO_ANSWER = "The model's server left some examples unanswered."
Reduced = Literal["always", "if it pays"]
# Imported on demand, so that a model on terms never waits for torch.
CLASSES = {
    "hierarchical": ("hierarchical", "Hierarchical"),
    "concepts": ("bottleneck", "Bottleneck"),
    "ask": ("asking", "Asking"),
    **dict.fromkeys(["ngram", "svm", "mlp"], ("sparse", "Sparse")),
}


@dataclass(frozen=True)
class Lesson:
    """The training split, and where a fit may work."""

    index: pd.DataFrame  # `patient`, and each example's place
    labels: np.ndarray  # (examples, targets), with UNKNOWN where a reviewer answered only some
    targets: Targets
    inputs: tuple[str, ...]
    on_ray: bool
    work: Location
    # It outlives a failed run. Without one, the whole fit runs in this process.
    checkpoints: Location | None = None
    on_curves: Callable[[list[tuple[str, int, float]]], None] = lambda _: None
    # Yields rows of an index and a predictor's numbers for them, from Ray if that pays.
    run_over: Callable[["Predictor", pd.DataFrame], Iterable[tuple[pd.DataFrame, np.ndarray]]] = (
        lambda *_: ()
    )

    def blocks(self) -> list[pa.Table]:
        """Places, one block a bucket, so that no patient is in two. `number` is the row in
        `index`, and `patient` a number too."""
        numbered = self.index.assign(
            number=np.arange(len(self.index)), patient=pd.factorize(self.index["patient"])[0]
        )
        buckets = numbered.groupby("patient")["part"].transform("first")
        return [places_of(rows, "number", "patient") for _, rows in numbered.groupby(buckets)]


class Predictor(Protocol):
    """It loads its weights on first use, so it is cheap to send to a worker."""

    @property
    def pace(self) -> Pace: ...

    def prepare(self, examples: pa.Table) -> pa.Table:
        """The work for a CPU: features, one row an example, with `tokens_dropped`."""

    def predict(self, features: pa.Table) -> np.ndarray:
        """The same number of values for each example."""


class Model(Predictor, Protocol):
    """A fitted classifier. It predicts (examples, targets, classes) probabilities, not
    yet calibrated."""


class ModelKind(Model, Protocol):
    def __init__(self, folder: Location) -> None: ...

    @staticmethod
    def fit(settings: Any, lesson: Lesson, folder: Location) -> None:
        """Learn, and save the result in `folder`."""


@runtime_checkable
class Reusing(Protocol):
    """A model that can skip the chunks whose vectors it is given."""

    def predict_reusing(
        self, features: pa.Table, known: pa.Table | None
    ) -> tuple[np.ndarray, pa.Table | None]:
        """As `predict`, with each example's `keys`, `vectors` and `tokens_encoded` if it reads
        notes. `known` has such rows from before."""


@runtime_checkable
class Estimating(Protocol):
    def estimate(self, index: pd.DataFrame) -> object:
        """Tell what a server would be asked about these examples."""


@runtime_checkable
class Telling(Protocol):
    def findings(self, targets: Targets) -> dict[str, Any]:
        """What it has learnt, as fields of the report's `Study`."""


def answered(numbers: np.ndarray) -> np.ndarray:
    """For a job that cannot go on without every one."""
    if np.isnan(numbers).any():
        raise UserError(f"{NO_ANSWER} Check it and run this again; its other answers are kept.")
    return numbers


def model_class(kind: str) -> type[ModelKind]:
    module, name = CLASSES[kind]
    return getattr(import_module(f"clinray.models.{module}"), name)


def load_model(kind: str, folder: Location, reduced: Reduced | None = None) -> Model:
    """`reduced` is for a kind whose settings say that it may reduce its precision."""
    return model_class(kind)(folder, **{"reduced": reduced} if reduced else {})
