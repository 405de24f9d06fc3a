"""Any source as single notes, for the commands that have no task."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from clinray.cohorts.recipe import Recipe
from clinray.cohorts.settings import ExampleSettings
from clinray.pipelines.reading import Reading
from clinray.records.lists import within_budget
from clinray.records.notes import NoteColumns
from clinray.runtime.files import Location, PathLike
from clinray.runtime.spool import fetch

CHARACTERS_A_BLOCK = 16_000_000


def read_notes(
    data: PathLike, work: Location, columns: Mapping[str, str] | None, as_written: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The index of the notes that can be read, and of the others."""
    index = index_notes(data, work, columns, as_written)
    return index[index["left_out"].isna()], index[index["left_out"].notna()]


def index_notes(
    data: PathLike, work: Location, columns: Mapping[str, str] | None, as_written: bool = False
) -> pd.DataFrame:
    recipe = Recipe(ExampleSettings(), as_written=as_written)
    return Reading.of(recipe, data, work, NoteColumns(), columns).examples()


def in_blocks(notes: pd.DataFrame) -> list[pd.DataFrame]:
    """The same in every run, and each within one bucket."""
    return [
        bucket.iloc[rows]
        for _, bucket in notes.groupby("part")
        for rows in within_budget(bucket["characters"].to_numpy(), CHARACTERS_A_BLOCK)
    ]


def texts_of(block: pa.Table) -> list[str]:
    """Of the notes at these places."""
    return [text for (text,) in fetch(block)["notes"].to_pylist()]
