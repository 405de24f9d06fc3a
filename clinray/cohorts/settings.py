"""What an example is: its unit, who has one, when it is made, and what it may hold."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from clinray.cohorts.words import Words
from clinray.runtime.settings import Settings

Kind = Literal["notes", "events", "static"]
KINDS_OF_INPUT: tuple[Kind, ...] = ("notes", "events", "static")
StaticField = Literal[
    "age",
    "sex",
    "admission_type",
    "admission_location",
    "ethnicity",
    "insurance",
    "marital_status",
    "religion",
]
SUBGROUPS = ("sex", "age", "ethnicity", "insurance", "marital_status", "religion")
KEYS = {"note": "note_id", "admission": "admission_id", "patient": "patient_id"}


class Population(Settings):
    min_age: float | None = Field(None, ge=0)
    max_age: float | None = Field(None, ge=0)
    admission_types: tuple[str, ...] = ()


class Moment(Settings):
    """`first_order` cuts and masks the positives alone, as published. It leaks the label."""

    at: Literal["admission", "discharge", "first_order"]
    hours: float = Field(0, ge=0, le=100_000)

    @model_validator(mode="after")
    def _hours_are_from_admission(self) -> Self:
        if self.hours and self.at != "admission":
            raise ValueError("hours are counted from admission. Set `at: admission`.")
        return self


class ExampleSettings(Settings):
    unit: Literal["note", "admission", "patient"] = "note"
    population: Population = Population()
    # Unset: 24 hours after admission if the label is a drug order, and otherwise at discharge.
    predict: Moment | None = None
    # Unset: every kind that the training data has.
    inputs: tuple[Kind, ...] | None = Field(None, min_length=1)
    note_types: tuple[str, ...] = ()
    static_fields: tuple[StaticField, ...] = ("age", "sex", "admission_type", "admission_location")
    mask: Words = ()

    @model_validator(mode="after")
    def _a_note_is_only_itself(self) -> Self:
        if self.unit == "note" and (self.predict or set(self.inputs or ()) - {"notes"}):
            raise ValueError(
                "a note is read alone, at its own time. For `predict` or other `inputs`, set "
                "`unit: admission` or `unit: patient`."
            )
        return self


class Balance(Settings):
    """Sampling of the training split. Calibration and the test keep the whole population."""

    equal_classes: bool = False
    one_per_patient: bool = False
    # With several labels, the classes here are `any` and `none`.
    most_per_class: dict[str, PositiveInt] = {}
