"""All that building an example depends on. Training and scoring use the same one."""

import hashlib
import json
from dataclasses import dataclass

from clinray.cohorts.settings import KEYS, KINDS_OF_INPUT, ExampleSettings, Kind, Moment

FORECAST_HOURS = 24


@dataclass(frozen=True)
class Recipe:
    """`drugs` are those whose order is forecast: they are masked, and having one excludes."""

    settings: ExampleSettings
    drugs: tuple[str, ...] = ()
    masks: bool = True
    as_written: bool = False  # for offsets into the user's own text

    @property
    def fingerprint(self) -> str:
        """The same for two recipes that build the same examples. It is stored, so a setting that is
        added later must not show in it at its default."""
        given = self.settings.model_dump_json(
            include=set(ExampleSettings.model_fields), exclude_defaults=True
        )
        return hashlib.sha256(json.dumps([given, self.drugs]).encode()).hexdigest()[:16]

    @property
    def key(self) -> str:
        """The column that says which example a note or an event belongs to."""
        return KEYS[self.settings.unit]

    @property
    def label_key(self) -> str:
        """The column that says which example an order or a diagnosis belongs to."""
        return "patient_id" if self.settings.unit == "patient" else "admission_id"

    @property
    def moment(self) -> Moment:
        forecast = self.drugs and self.settings.unit != "note"
        usual = Moment(at="admission", hours=FORECAST_HOURS) if forecast else Moment(at="discharge")
        return self.settings.predict or usual

    @property
    def inputs(self) -> tuple[Kind, ...]:
        return self.settings.inputs or (
            ("notes",) if self.settings.unit == "note" else KINDS_OF_INPUT
        )

    @property
    def masked_words(self) -> tuple[str, ...]:
        return (*self.settings.mask, *self.drugs) if self.masks else ()

    @property
    def note_types(self) -> list[str]:
        return [name.strip().lower() for name in self.settings.note_types]
