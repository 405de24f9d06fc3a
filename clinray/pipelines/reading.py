"""From a source to the examples to score."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

import clinray
from clinray.cohorts.examples import index_examples
from clinray.cohorts.recipe import Recipe
from clinray.cohorts.settings import Population
from clinray.records.columns import Wanted
from clinray.records.notes import NoteColumns
from clinray.records.opening import Needs, Source, open_source
from clinray.records.sources import Files
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.progress import log
from clinray.runtime.reach import require_shared


@dataclass(frozen=True)
class Reading:
    """How to get the examples to score out of one source."""

    recipe: Recipe
    path: Location
    needs: Needs
    work: Location

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        data: PathLike,
        work: Location,
        columns: NoteColumns,
        renamed: Mapping[str, str] | None = None,
        timed: bool = False,
    ) -> Self:
        """`renamed` is laid over `columns`."""
        renamed = renamed or {}
        names = NoteColumns.parse(columns.model_dump() | dict(renamed), "--column")
        renamed = {ours: theirs for ours, theirs in renamed.items() if ours in names.names}
        wanted = names.wanted(*renamed, *["time"] * timed)
        optional = [name for name in useful_columns(recipe) if name not in wanted.names]
        wanted = replace(wanted, optional=(*wanted.optional, *optional), or_ours=not renamed)
        require_shared(work)
        return cls(recipe, locate(data), needs_of(recipe, wanted), work)

    @property
    def fingerprint(self) -> str:
        how = [clinray.__version__, self.recipe.fingerprint, str(self.path), self.needs.columns]
        return hashlib.sha256(repr(how).encode()).hexdigest()

    def open(self, only: Files | None = None) -> Source:
        return open_source(self.path, self.needs, self.work / "records", only)

    def index(self, source: Source) -> pd.DataFrame:
        recipe = self.recipe
        if source.catalogue is not None and recipe.settings.unit != "note":
            if recipe.moment.at != "discharge":
                raise UserError(
                    f"The model forecasts from part of a stay, and {self.path}, a table of notes, "
                    "does not say when stays began. Give --data a MIMIC folder."
                )
            if recipe.inputs != ("notes",):
                log.warning("This is a table of notes, so the model goes without its other inputs.")
        return index_examples(source, self.needs.tables, recipe, self.work / "examples")

    def examples(self) -> pd.DataFrame:
        return self.index(self.open())


def useful_columns(recipe: Recipe) -> tuple[str, ...]:
    grouped = recipe.settings.unit != "note"
    return (*[recipe.key, "time"] * grouped, *["note_type"] * bool(recipe.note_types))


def needs_of(recipe: Recipe, columns: Wanted) -> Needs:
    settings = recipe.settings
    named = recipe.inputs if settings.inputs or settings.unit == "note" else ()
    required: dict[str, str] = {
        kind: "as an input" for kind in ("notes", "events") if kind in named
    }
    optional: list[str] = [kind for kind in ("notes", "events") if kind in recipe.inputs]
    if settings.unit == "note" and settings.population == Population() and not recipe.drugs:
        optional += ["stays", "patients"]
    else:
        required |= dict.fromkeys(["stays", "patients"], "for its population")
    if recipe.drugs:
        required["orders"] = "to see what is ordered"
    return Needs(required, tuple(optional), columns)
