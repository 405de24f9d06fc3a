"""A task: what to predict, with which model, and at what costs."""

import re
from dataclasses import replace
from typing import Any

from pydantic import field_validator

from clinray.cohorts.labels import LabelSettings
from clinray.cohorts.splits import SplitSettings
from clinray.decisions.costs import Costs
from clinray.decisions.limits import Limits
from clinray.models.settings import KINDS, HierarchicalSettings, ModelSettings
from clinray.records.columns import Wanted
from clinray.records.notes import NoteColumns
from clinray.runtime.errors import did_you_mean
from clinray.runtime.settings import Settings

CURE = (
    "Rename the column, or name it in the task file under `columns` or `label`. If there are no "
    "patient ids and no patient has two notes, add `one_note_per_patient: true`."
)


class Task(Settings):
    name: str
    label: LabelSettings
    costs: Costs
    model: ModelSettings = HierarchicalSettings()
    limits: Limits = Limits()
    splits: SplitSettings = SplitSettings()
    columns: NoteColumns = NoteColumns()
    one_note_per_patient: bool = False

    @field_validator("name")
    @classmethod
    def _fit_for_a_reference(cls, name: str) -> str:
        """It names the model in MLflow, and stands in NAME@ALIAS and NAME/VERSION."""
        if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise ValueError("use letters, digits, '-', '_' and '.', as in t-stage.")
        return name

    @field_validator("model", mode="before")
    @classmethod
    def _settings_of_its_kind(cls, given: Any) -> Any:
        """Chosen here, so that a mistake is reported against one kind and not against all."""
        if isinstance(given, Settings):
            return given
        kind: str = HierarchicalSettings().kind
        if isinstance(given, dict):
            kind = str(given.get("kind", kind))
        if kind not in KINDS:
            cure = did_you_mean(kind, KINDS) or f" The kinds are: {', '.join(KINDS)}."
            raise ValueError(f"unknown kind '{kind}'.{cure}")
        return KINDS[kind].model_validate(given)

    @property
    def labelled_columns(self) -> Wanted:
        """What a table must hold to train or compare models on it."""
        required = [] if self.label.file else ["label"]
        by_patient = self.label.file and self.label.key == "patient_id"
        if by_patient or not self.one_note_per_patient:
            required.append("patient_id")
        optional = ("patient_id", "split")
        wanted = self.columns.wanted(*required, optional=optional, label=self.label.column)
        return replace(wanted, cure=CURE)
