"""The labelled examples of a task, with a count of all that was left out."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinray.cohorts.labels import Classes, LabelSettings, read_labels
from clinray.cohorts.splits import SPLITS, SplitSettings, assign_splits
from clinray.decisions.candidates import FEWEST_CASES, FEWEST_OF_A_CLASS, can_calibrate
from clinray.records.cells import refuse_any
from clinray.runtime.errors import UserError


@dataclass(frozen=True)
class Cohort:
    """`index` adds `patient`, `label` and `split` to the examples' facts and places."""

    index: pd.DataFrame
    left_out: dict[str, int]

    def split(self, name: str) -> pd.DataFrame:
        return self.index[self.index["split"] == name]

    def counts(self) -> dict[str, dict[str, int]]:
        """Examples by split and class."""
        table = pd.crosstab(self.index["label"], self.index["split"])
        return table.reindex(columns=SPLITS, fill_value=0).to_dict()

    def tell_left_out(self) -> str:
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in self.left_out.items())
        return f" Left out: {reasons}." if reasons else ""


def build_cohort(
    index: pd.DataFrame, label: LabelSettings, splits: SplitSettings, one_note_per_patient: bool
) -> Cohort:
    labels, unmatched = read_labels(label, index)
    index = index.assign(label=labels, patient=index["patient_id"])
    left_out = {"label rows that match no note": unmatched}
    left_out |= index["rejected"].value_counts().to_dict()
    index = index[index["rejected"].isna()]
    left_out["no label"] = int(index["label"].isna().sum())
    index = index[index["label"].notna()]
    if one_note_per_patient:
        index = index.assign(patient=index["patient"].fillna(index["example_id"]))
    refuse_any(
        index, index["patient"].isna(), "no patient_id, so the split could leak. Fill it in."
    )
    index = index.assign(split=assign_splits(index, splits)).sort_values("example_id")
    copies = index["input_hash"].duplicated()
    left_out["copy of another example"] = int(copies.sum())
    kept = index[~copies].reset_index(drop=True)
    return Cohort(kept, {reason: count for reason, count in left_out.items() if count})


def class_numbers(index: pd.DataFrame, classes: Classes) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    return pd.Index([name.lower() for name in classes.names]).get_indexer(
        index["label"].str.lower()
    )


def fingerprint(index: pd.DataFrame) -> str:
    """Changes with any text, label or split, or with which examples share a patient."""
    patients = pd.factorize(index["patient"])[0]
    facts = index[["input_hash", "label", "split"]].assign(patient=patients).to_csv(index=False)
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def check_trainable(cohort: Cohort, classes: Classes, splits: SplitSettings) -> None:
    """Refuse before training what would only fail after it."""
    calibration = class_numbers(cohort.split("calibration"), classes)
    if not can_calibrate(calibration):
        counts = np.sort(np.bincount(calibration, minlength=len(classes.names)))[::-1]
        second = cohort.index["label"].value_counts(normalize=True).iloc[1]
        # With a margin, as the hash does not split exactly.
        needed = 1.5 * max(FEWEST_CASES, FEWEST_OF_A_CLASS / second) / splits.calibration
        needed = math.ceil(max(needed, 1.5 * len(cohort.index)) / 10) * 10
        raise UserError(
            f"Too few examples to calibrate. It takes at least {FEWEST_CASES} in the calibration "
            f"split, with {FEWEST_OF_A_CLASS} in each of two classes; there are {counts.sum()}, "
            f"with {counts[0]} and {counts[1]}.{cohort.tell_left_out()} Label about {needed:,} "
            f"notes in all (there are {len(cohort.index):,}), or raise splits.calibration."
        )
    if cohort.split("test")["label"].nunique() < 2:
        raise UserError(
            "The test split has fewer than two classes, so nothing could be measured on it. "
            "Label more notes, or raise splits.test."
        )
    if absent := set(classes.names) - set(cohort.split("train")["label"]):
        raise UserError(
            f"Class '{min(absent)}' has no example in the training split. Check its spelling, "
            "label more of it, or merge it with another class."
        )
