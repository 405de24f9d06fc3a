"""Splits by patient. A hash decides, so that more patients move nobody."""

import hashlib
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from clinray.records.cells import refuse_any, refuse_repeats, trimmed
from clinray.runtime.settings import Settings

SPLITS = ("train", "calibration", "test")
SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["calibration", "calib", "cal", "validation", "valid", "val"], "calibration"),
    **dict.fromkeys(["dev", "tune", "tuning"], "calibration"),
    **dict.fromkeys(["test", "testing", "holdout", "held_out"], "test"),
}


class SplitSettings(Settings):
    """Shares of the patients. The rest train."""

    calibration: float = Field(0.15, gt=0)
    test: float = Field(0.15, gt=0)

    @model_validator(mode="after")
    def _leave_some_to_train(self) -> Self:
        if self.calibration + self.test >= 1:
            raise ValueError("calibration and test leave nothing to train on. Lower them.")
        return self


def draw(patients: pd.Series, purpose: str) -> np.ndarray:
    """A number in [0, 1) for each patient, the same in every run and every release."""
    codes, names = pd.factorize(patients)
    digests = b"".join(hashlib.sha256(f"{purpose}:{name}".encode()).digest()[:6] for name in names)
    octets = np.frombuffer(digests, np.uint8).reshape(-1, 6)
    return (octets @ 256.0 ** -np.arange(1, 7))[codes]


def patients_of(index: pd.DataFrame) -> pd.Series:
    """An example with no patient id is a patient of its own."""
    return index["patient_id"].fillna(index["example_id"])


def hashed_splits(patients: pd.Series, settings: SplitSettings) -> pd.Series:
    edges = [settings.test, settings.test + settings.calibration]
    places = np.digitize(draw(patients, "split"), edges)
    return pd.Series(np.array(SPLITS[::-1])[places], patients.index)


def assign_splits(index: pd.DataFrame, settings: SplitSettings) -> pd.Series:
    """The table's own splits, with any that it lacks carved from its training patients."""
    hashed = hashed_splits(index["patient"], settings)
    if "split" not in index or index["split"].isna().all():
        return hashed
    given = trimmed(index["split"]).str.lower().map(SPELLINGS)
    refuse_any(
        index, given.isna(), "the split must be train, calibration (or validation) or test. Fix it."
    )
    refuse_repeats(
        index.assign(split=given).drop_duplicates(["patient", "split"]),
        "patient",
        lambda earlier: (
            f"this patient is in another split in {earlier}, which would leak. Put each patient "
            "in one split, or remove the split column."
        ),
    )
    return given.mask((given == "train") & ~hashed.isin(given.unique()), hashed)
