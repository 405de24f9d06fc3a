"""Further fits, over seeds and folds. They do not change the registered model."""

import numpy as np
import pandas as pd
from pydantic import Field

from clinray.cohorts.splits import draw
from clinray.runtime.settings import Settings


class Repeats(Settings):
    seeds: int = Field(1, ge=1, le=100)
    folds: int | None = Field(None, ge=2, le=20)


def folds_of(owners: pd.Series, folds: int) -> np.ndarray:
    return (draw(owners, "fold") * folds).astype(int)


def spreads(repeats: dict[str, dict[str, list[float]]]) -> dict[str, float]:
    """The mean and standard deviation of each figure, by seeds or folds."""
    found = {}
    for kind, figures in repeats.items():
        for figure, values in figures.items():
            if len(known := pd.Series(values, dtype=float).dropna()) > 1:
                found[f"{kind}_{figure}_mean"] = float(known.mean())
                found[f"{kind}_{figure}_sd"] = float(known.std())
    return found
