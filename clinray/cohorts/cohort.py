"""The labelled examples of a task, and all that was left out."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from clinray.cohorts.labels import LABEL, Targets, label_columns
from clinray.cohorts.splits import SPLITS, SplitSettings, assign_splits, patients_of
from clinray.cohorts.steps import Step, count_steps, leave_out, tell_steps
from clinray.decisions.candidates import FEWEST_CASES, FEWEST_OF_A_CLASS, can_calibrate
from clinray.records.cells import NO_AND_YES, YES_OR_NO, refuse_any
from clinray.runtime.errors import UserError

UNMATCHED = "label rows that match nothing"
STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Cohort:
    """`index` has the examples, with `patient`, `split` and their labels. `excluded` has the
    ids of the rest, and in `left_out` the reason. `reviewed` has the training examples that
    people's answers add, which are no fair sample of anything."""

    index: pd.DataFrame
    excluded: pd.DataFrame
    unmatched: int = 0
    reviewed: pd.DataFrame | None = None

    @classmethod
    def of(
        cls, index: pd.DataFrame, splits: SplitSettings, anonymous: bool, unmatched: int
    ) -> Self:
        """With `anonymous`, an example with no patient id is a patient of its own."""
        leave_out(index, index[label_columns(index)].isna().any(axis=1), Step.NO_LABEL)
        kept = index["left_out"].isna()
        excluded = index[~kept].reindex(columns=["example_id", "patient_id", "split", "left_out"])
        index = index[kept]
        patients = patients_of(index) if anonymous else index["patient_id"]
        # In the order of the file, so that a message names its first faulty row.
        index = index.assign(patient=patients)
        in_file = index.sort_values(["file", "row"]) if "file" in index else index
        refuse_any(
            in_file,
            in_file["patient"].isna(),
            "no patient_id, so the split could leak. Fill it in.",
        )
        index = index.assign(split=assign_splits(in_file, splits))
        return cls(index.reset_index(drop=True), excluded, unmatched)

    def without(self, chosen: pd.Series, step: Step) -> Self:
        gone = self.index[chosen].assign(left_out=step.value)[self.excluded.columns]
        kept = self.index[~chosen].reset_index(drop=True)
        return replace(self, index=kept, excluded=pd.concat([self.excluded, gone]))

    def without_copies(self) -> Self:
        """Two stays with the same few fields and no note are two stays, and no copies."""
        cohort = self
        for step, same in ((Step.COPY, label_columns(self.index)), (Step.RELABELLED_COPY, [])):
            copies = cohort.index.duplicated(["input_hash", *same]) & (cohort.index["n_notes"] > 0)
            cohort = cohort.without(copies, step)
        return cohort

    def split(self, name: str) -> pd.DataFrame:
        return self.index[self.index["split"] == name]

    @property
    def with_reviewed(self) -> pd.DataFrame:
        return pd.concat([self.index, self.reviewed], ignore_index=True)

    @property
    def left_out(self) -> dict[str, int]:
        counts = count_steps(self.excluded["left_out"])
        return counts | ({UNMATCHED: self.unmatched} if self.unmatched else {})

    def counts(self) -> dict[str, dict[str, dict[str, int]]]:
        """Examples by target, split and class."""
        index = self.with_reviewed
        return {
            column.removeprefix(LABEL): pd.crosstab(index[column], index["split"])
            .reindex(columns=SPLITS, fill_value=0)
            .to_dict()
            for column in label_columns(self.index)
        }

    def tell_left_out(self) -> str:
        return tell_steps(self.left_out)


def fingerprint(index: pd.DataFrame) -> str:
    """Changes with any input, label or split, or with which examples share a patient."""
    patients = pd.factorize(index["patient"])[0]
    facts = index[["input_hash", *label_columns(index), "split"]].assign(patient=patients)
    return hashlib.sha256(facts.to_csv(index=False).encode()).hexdigest()[:16]


def refuse_strays(cohort: Cohort, targets: Targets) -> None:
    """A few cells such as "unknown" would turn yes and no into two classes among three, and the
    costs of the two mistakes into one."""
    answers = {name: YES_OR_NO.get(name.lower()) for name in targets.classes}
    strays = [name for name, answer in answers.items() if answer is None]
    if set(answers.values()) == {*NO_AND_YES, None} and not all(map(str.isdigit, answers)):
        count = cohort.index[LABEL + targets.names[0]].isin(strays).sum()
        if count < STRAY_SHARE * len(cohort.index):
            raise UserError(
                f"'{targets.names[0]}' is yes or no but for {count:,} examples, which have "
                f"{' or '.join(map(repr, strays))}. Empty those cells, which leaves them out. To "
                "learn so rare a class, give its costs in costs.matrix."
            )


def check_trainable(cohort: Cohort, targets: Targets, splits: SplitSettings) -> None:
    """Refuse before training what would only fail after it."""
    labels, split = targets.numbers(cohort.index), cohort.index["split"].to_numpy()
    for name, column in zip(targets.names, labels.T, strict=True):
        if not can_calibrate(column[split == "calibration"]):
            raise _too_few(cohort, name, column, splits)
        if len(set(column[split == "test"])) < 2:
            raise UserError(
                f"The test split has fewer than two classes of '{name}', so nothing could be "
                "measured on it. Label more examples, or raise splits.test."
            )
        if absent := set(range(len(targets.classes))) - set(column[split == "train"]):
            raise UserError(
                f"Class '{targets.classes[min(absent)]}' of '{name}' has no training example. "
                "Check its spelling, label more of it, or merge it with another class."
            )


def _too_few(cohort: Cohort, name: str, labels: np.ndarray, splits: SplitSettings) -> UserError:
    counts = np.sort(np.bincount(labels[cohort.index["split"] == "calibration"], minlength=2))[::-1]
    second_share = np.sort(np.bincount(labels))[-2] / len(labels)
    # With a margin, as the hash does not split exactly.
    needed = max(FEWEST_CASES, FEWEST_OF_A_CLASS / second_share) / splits.calibration
    needed = math.ceil(1.5 * max(needed, len(labels)) / 10) * 10
    return UserError(
        f"Too few examples to calibrate '{name}'. It takes at least {FEWEST_CASES} in the "
        f"calibration split, with {FEWEST_OF_A_CLASS} in each of two classes; there are "
        f"{counts.sum()}, with {counts[0]} and {counts[1]}.{cohort.tell_left_out()} Label about "
        f"{needed:,} examples in all (there are {len(labels):,}), or raise splits.calibration."
    )
