"""A task: what to predict, with which model, and at what costs."""

import re
from typing import Any, Self

from pydantic import field_validator, model_validator

from clinray.cohorts.labels import LabelSettings
from clinray.cohorts.recipe import Recipe
from clinray.cohorts.repeats import Repeats
from clinray.cohorts.settings import Balance, ExampleSettings
from clinray.cohorts.splits import SplitSettings
from clinray.decisions.costs import Costs
from clinray.decisions.limits import Limits
from clinray.decisions.policy import Fixed
from clinray.models.settings import KINDS, HierarchicalSettings, ModelSettings
from clinray.records.notes import NoteColumns
from clinray.runtime.errors import did_you_mean
from clinray.runtime.settings import Settings


def checked_name(name: str) -> str:
    """It names the model in MLflow, and stands in NAME@ALIAS and NAME/VERSION."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise ValueError("use letters, digits, '-', '_' and '.', as in t-stage.")
    return name


class Task(ExampleSettings):
    name: str
    label: LabelSettings
    costs: Costs
    model: ModelSettings = HierarchicalSettings()
    expander: str | None = None
    limits: Limits = Limits()
    decide: Fixed = Fixed()
    splits: SplitSettings = SplitSettings()
    balance: Balance = Balance()
    repeats: Repeats = Repeats()
    columns: NoteColumns = NoteColumns()
    one_note_per_patient: bool = False

    @field_validator("name")
    @classmethod
    def _fit_for_a_reference(cls, name: str) -> str:
        return checked_name(name)

    @field_validator("model", mode="before")
    @classmethod
    def _settings_of_its_kind(cls, given: Any) -> Any:
        """Chosen here, so that a mistake is reported against one kind and not against all."""
        if isinstance(given, Settings):
            return given
        kind: str = HierarchicalSettings().kind
        if isinstance(given, dict):
            kind = str(given.get("kind", kind)).lower()
        if kind not in KINDS:
            cure = did_you_mean(kind, KINDS) or f" The kinds are: {', '.join(KINDS)}."
            raise ValueError(f"unknown kind '{kind}'.{cure}")
        return KINDS[kind].model_validate(given)

    @model_validator(mode="before")
    @classmethod
    def _a_judge_reads_notes(cls, given: Any) -> Any:
        model = given.get("model") if isinstance(given, dict) else None
        kind = isinstance(model, dict) and KINDS.get(str(model.get("kind")).lower())
        return {"inputs": ["notes"], **given} if kind and kind.reads_only_notes else given

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.recipe.moment.at == "first_order" and not self.label.drugs:
            raise ValueError("predict.at: first_order needs label.drugs.")
        if self.decide.upper is not None and self.limits.given:
            raise ValueError("fixed thresholds cannot keep limits. Remove one or the other.")
        finer = {
            "note": (),
            "admission": ("note_id",),
            "patient": ("note_id", "admission_id", "hadm_id"),
        }
        if self.label.key in finer[self.unit]:
            raise ValueError(
                f"one {self.unit} has many of {self.label.key}. Set label.key to {self.unit}_id."
            )
        return self

    @property
    def recipe(self) -> Recipe:
        return Recipe(self, self.label.drugs)

    @property
    def leak(self) -> str | None:
        """Why a model of this task is for comparison only, and cannot be promoted."""
        if self.recipe.moment.at == "first_order":
            return "its inputs were cut and masked according to their label"
        if self.label.classes and (self.label.otherwise is None or self.label.overlap == "exclude"):
            return "its population was chosen by the label, which new cases do not come with"
        return None
