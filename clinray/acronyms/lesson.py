"""What an expander learns from, and what every kind of it offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from clinray.acronyms.choices import Choices
from clinray.runtime.files import Location


@dataclass(frozen=True, repr=False)
class Lesson:
    """The last three tables have the text `before` and `after` each place, and its `owner`: an
    article or a patient."""

    senses: pd.DataFrame  # acronym, sense, role, prior
    examples: pd.DataFrame  # with the `row` of the sense, and whether it is `mined`
    phrases: pd.DataFrame  # with the missing words as `name`
    uses: pd.DataFrame  # with the `acronym`, whose sense nobody knows
    work: Location
    # It outlives a failed run. Without one, the whole fit runs in this process.
    checkpoints: Location | None = None
    on_curves: Callable[[list[tuple[str, int, float]]], None] = lambda _: None


class Reader(Protocol):
    """A fitted model in a folder, which it loads on first use."""

    def __init__(self, folder: Location) -> None: ...

    @staticmethod
    def fit(settings: Any, lesson: Lesson, folder: Location) -> Choices:
        """Learn, save what `features` needs, and return the weights of the lesson's senses."""

    def features(self, contexts: Sequence[str]) -> Any: ...

    def weights_of(self, senses: Sequence[str]) -> np.ndarray | None:
        """For senses that it was not trained on, if it can judge such."""


def reader_class(kind: str) -> type[Reader]:
    # Imported on demand, so that the logistic kind never waits for torch.
    if kind == "logistic":
        from clinray.acronyms.logistic import Logistic

        return Logistic
    from clinray.acronyms.bert import Bert
    from clinray.acronyms.shared import Shared

    return Shared if kind == "shared" else Bert
