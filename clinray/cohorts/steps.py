"""Why an example is left out. Each is counted once, at the first step that it fails."""

from enum import StrEnum

import numpy as np
import pandas as pd

from clinray.records import fhir


class Step(StrEnum):
    # Outside the population.
    NOTE_TYPE = "another type of note"
    IN_ERROR = fhir.IN_ERROR
    DELETED = fhir.DELETED
    REPLACED = fhir.REPLACED
    AGE = "outside the ages, or of unknown age"
    ADMISSION_TYPE = "another type of admission"
    ENDED = "stay ended by the prediction time"
    ALREADY_ORDERED = "drug already ordered by the prediction time"
    # To be tried again.
    PENDING = "prediction time not come"
    # Rejected.
    EMPTY_NOTE = "empty note"
    UNREADABLE = fhir.UNREADABLE
    NO_INPUT = "no input"
    TOO_LONG = "note over the size limit"
    # Scored, but not trained on.
    OPEN = "stay still open"
    NO_ORDERS = "no prescription rows"
    NOT_CODED = "not coded"
    OTHER_ICD = "coded in an ICD version that the label lacks"
    UNTIMED = "drug ordered at an unknown time"
    NO_CLASS = "in none of the classes"
    TWO_CLASSES = "in two classes"
    NO_LABEL = "no label"
    COPY = "copy of another example"
    RELABELLED_COPY = "copy of another example, with another label"
    SEEN = "patient seen in training"
    # Answered by a person, but not trained on.
    ANSWER_OTHER_INPUTS = "answer whose inputs were built otherwise, or are lost"
    ANSWER_NO_PATIENT = "answer with no patient id"
    ANSWER_HELD_OUT = "answer outside the training split"


OUTSIDE = [
    Step.NOTE_TYPE,
    Step.IN_ERROR,
    Step.DELETED,
    Step.REPLACED,
    Step.AGE,
    Step.ADMISSION_TYPE,
    Step.ENDED,
    Step.ALREADY_ORDERED,
]
REJECTED = [Step.EMPTY_NOTE, Step.UNREADABLE, Step.NO_INPUT, Step.TOO_LONG]


def leave_out(rows: pd.DataFrame, failing: pd.Series | np.ndarray, step: Step) -> None:
    """Set `left_out` where a row fails this step and no earlier one."""
    rows["left_out"] = rows["left_out"].mask(rows["left_out"].isna() & failing, step.value)


def count_steps(left_out: pd.Series) -> dict[str, int]:
    counts = left_out.value_counts()
    return {step.value: int(counts[step]) for step in Step if step in counts}


def tell_steps(counts: dict[str, int]) -> str:
    reasons = ", ".join(f"{reason} ({count:,})" for reason, count in counts.items())
    return f" Left out: {reasons}." if reasons else ""
