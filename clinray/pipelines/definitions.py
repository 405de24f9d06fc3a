"""`acronyms definitions`: the acronyms that each note defines."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from clinray.acronyms.definitions import find_definitions
from clinray.pipelines.notes import in_blocks, read_notes, texts_of
from clinray.records.lists import table_of
from clinray.records.outputs import replacing
from clinray.records.parts import write_part
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.spool import places_of
from clinray.runtime.stages import fan_out, worth_ray
from clinray.runtime.storage import working_folder

DEFINITIONS = pa.schema([(name, pa.string()) for name in ("note_id", "acronym", "sense")])
CHARACTERS_A_SECOND = 20_000_000


@dataclass(frozen=True)
class Defined:
    """`rejected` counts the notes with no text to read."""

    definitions: Location
    notes: int
    found: int
    rejected: int


def acronyms_definitions(
    data: PathLike, out: PathLike, *, columns: Mapping[str, str] | None = None
) -> Defined:
    """Write each note's distinct pairs of acronym and sense, as written, to `out/definitions`."""
    folder = locate(out)
    with working_folder() as work, replacing(folder, "definitions") as staging:
        notes, rejected = read_notes(data, work, columns)
        blocks = [places_of(rows, "example_id") for rows in in_blocks(notes)]
        on_ray = worth_ray(notes["characters"].sum() / CHARACTERS_A_SECOND, staging)
        stage = partial(_define, staging / "definitions")
        found = sum(result["found"][0].as_py() for result in fan_out(stage, blocks, on_ray=on_ray))
        if not blocks:
            write_part(DEFINITIONS.empty_table(), staging / "definitions", "0")
    return Defined(folder / "definitions", len(notes), found, len(rejected))


def _define(folder: Location, block: pa.Table) -> pa.Table:
    rows = dict.fromkeys(
        (note_id, found.acronym, found.sense)
        for note_id, text in zip(block["example_id"].to_pylist(), texts_of(block), strict=True)
        for found in find_definitions(text)
    )
    part, offset = block["part"][0].as_py(), block["offset"][0].as_py()
    name = f"{locate(part).name.removesuffix('.arrow')}-{offset}"
    write_part(table_of(list(rows), DEFINITIONS), folder, name)
    return pa.table({"found": [len(rows)]})
