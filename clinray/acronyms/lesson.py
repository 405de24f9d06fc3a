"""What an expander learns from, and what every kind of it offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from clinray.acronyms.choices import NONE, Choices
from clinray.acronyms.senses import MOST_CONTEXTS
from clinray.runtime.files import Location

ENCODER = "encoder"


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


def published_training_set(lesson: Lesson, equal_classes: bool, seed: int) -> pd.DataFrame:
    """The mined contexts, with `acronym` and `row`. "None of these" gets contexts from articles
    that do not define the acronym."""
    random = np.random.default_rng(seed)
    mined = lesson.examples[lesson.examples["mined"]].sample(frac=1, random_state=random)
    nones = lesson.senses[lesson.senses["role"] == NONE].reset_index().set_index("acronym")["index"]
    sets = [mined[:0]]
    for acronym, own in mined.groupby("acronym"):
        sizes = own["row"].value_counts()
        most = sizes.min() if equal_classes else MOST_CONTEXTS
        others = mined.iloc[random.choice(len(mined), min(len(mined), 4 * most), replace=False)]
        others = others[~others["owner"].isin(own["owner"])][:most]
        sets += [own.groupby("row").head(most), others.assign(acronym=acronym, row=nones[acronym])]
    return pd.concat(sets, ignore_index=True)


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
