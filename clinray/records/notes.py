"""The adapter for a table of notes, OMOP's among them: one pass over its files, into records."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.records import fhir
from clinray.records.buckets import BYTES_A_SECOND, Part, Records, count_buckets, write_buckets
from clinray.records.cells import refuse_any, refuse_repeats, shared_ids, trim, trimmed
from clinray.records.columns import Wanted, fold
from clinray.records.schemas import SCHEMAS, TEXT
from clinray.records.sources import Files, list_files, partition_values, text_bytes
from clinray.records.tables import column_names, read_table
from clinray.records.times import TimeReader, end_of_day, has_offset, is_midnight
from clinray.runtime.files import Location, locate, open_parquet, side_by_side
from clinray.runtime.settings import Settings
from clinray.runtime.stages import fan_out, worth_ray

Reader = Callable[[Location, Wanted], Iterator[pa.Table]]

NOTES = SCHEMAS["notes"]
IDS = {"note_id": trimmed, "patient_id": shared_ids, "admission_id": shared_ids}
PLACE = ["file", "row"]
OMOP = {
    "text": ("note_text",),
    "patient_id": ("person_id",),
    "admission_id": ("visit_occurrence_id",),
    "time": ("note_datetime", "note_date"),
    "note_type": ("note_title",),
}
DATE = "note_date"  # OMOP requires this, and may leave the time empty
TASK_BYTES = 128_000_000
CURE = "Rename the column, or say which one it is, as in `--column text=REPORT`."


class NoteColumns(Settings):
    """The table's own names for our columns."""

    note_id: str = "note_id"
    text: str = "text"
    patient_id: str = "patient_id"
    admission_id: str = "admission_id"
    time: str = "time"
    note_type: str = "note_type"
    split: str = "split"
    dates: Literal["day_first", "month_first"] | None = None  # no column: how to read 01/02/2024

    @property
    def names(self) -> dict[str, str]:
        return self.model_dump(exclude={"dates"})

    def wanted(self, *required: str, optional: tuple[str, ...] = (), **renamed: str) -> Wanted:
        """Ids and text, and these too. An optional column that the user has named must be there."""
        names = {**self.names, **renamed}
        named = [name for name in optional if names[name] != name]
        needed = tuple(dict.fromkeys(["note_id", "text", *required, *named]))
        rest = dict.fromkeys(["patient_id", *optional])
        others = tuple(name for name in rest if name not in needed)
        return Wanted(needed, others, names, CURE, standard=OMOP, dates=self.dates)

    def all_of(self, source: Location) -> Wanted:
        """Every column of `source`, since any could be a later task's label."""
        wanted = self.wanted(optional=tuple(self.names))
        files = list_files(source)
        ours = [*PLACE, fhir.WITHHELD, *wanted.names, *wanted.renamed.values()]
        taken = {"", *map(fold, chain(ours, *OMOP.values()))}
        others = {
            fold(name): name
            for path in ([] if fhir.documents_among(files) else files)
            for name in (*column_names(path, wanted), *partition_values(path, source))
            if fold(name) not in taken
        }
        return replace(wanted, optional=(*wanted.optional, *others.values()))


def ingest_notes(
    source: Location, files: Files, wanted: Wanted, out: Location, again: bool = False
) -> tuple[Records, pd.DataFrame]:
    """The records, and a catalogue with each note's ids, place and other columns, but no text.

    `again` says that the files are records, whose times are settled.
    """
    documents = fhir.documents_among(files)
    files = documents or files
    wanted = replace(wanted, optional=(*wanted.optional, fhir.WITHHELD))
    sizes = np.array([text_bytes(*file) for file in files.items()], int)
    tasks = pd.Series(map(str, files)).groupby((sizes.cumsum() - sizes) // TASK_BYTES)
    blocks = [pa.table({"file": group.tolist()}) for _, group in tasks]
    on_ray = worth_ray(sizes.sum() / BYTES_A_SECOND, source, out)
    read: Reader = fhir.reader(source, blocks, on_ray) if documents else read_table
    notes_in = partial(_notes, read, source, wanted, again)
    stage = partial(_ingest_files, notes_in, out, count_buckets(sizes.sum()))
    results = fan_out(stage, blocks, on_ray=on_ray)
    parts = [Part.model_validate_json(p) for r in results for p in r["part"].to_pylist() if p]
    records = Records(
        source="notes", text_bytes=int(sizes.sum()), tables=("notes",), parts=tuple(parts)
    )

    schema = _schema(wanted)
    listed = [*IDS, *schema.names[len(NOTES) :]]
    pieces = side_by_side(lambda part: open_parquet(out / part.file).read(listed), parts)
    catalogue = pa.concat_tables([schema.empty_table().select(listed), *pieces]).to_pandas()
    catalogue = catalogue.sort_values(PLACE, ignore_index=True)
    _check_ids(catalogue)
    return records, catalogue


def _schema(wanted: Wanted) -> pa.Schema:
    others = [(name, TEXT) for name in wanted.names if name not in NOTES.names]
    return pa.schema([*NOTES, *others, ("file", TEXT), ("row", pa.int64())])


def _ingest_files(
    notes_in: Callable[[Location], Iterator[pa.Table]], out: Location, buckets: int, block: pa.Table
) -> pa.Table:
    files = block["file"].to_pylist()
    batches = (notes for file in files for notes in notes_in(locate(file)))
    parts = write_buckets(batches, "notes", out, buckets)
    return pa.table({"part": ["", *(part.model_dump_json() for part in parts)]})


def _notes(
    read: Reader, source: Location, wanted: Wanted, settled: bool, path: Location
) -> Iterator[pa.Table]:
    in_path = partition_values(path, source)
    values = list(in_path.values())
    fixed = {name: values[i] for name, i in wanted.find(list(in_path), str(path)).items()}
    optional = dict.fromkeys([*wanted.optional, *[DATE] * ("time" in wanted.names)])
    in_file = replace(
        wanted,
        required=tuple(name for name in wanted.required if name not in fixed),
        optional=tuple(name for name in optional if name not in fixed),
    )
    constants = dict.fromkeys([*NOTES.names, DATE]) | fixed | {"file": str(path)}
    read_times = TimeReader(str(path), wanted.dates)
    for batch in read(path, in_file):
        columns = {
            name: pa.chunked_array([pa.repeat(pa.scalar(value, TEXT), len(batch))])
            for name, value in constants.items()
        }
        columns |= dict(zip(batch.column_names, batch.columns, strict=True))
        columns |= {name: clean(columns[name].to_pandas()) for name, clean in IDS.items()}
        times = pc.coalesce(*(read_times(columns[name], batch["row"]) for name in ("time", DATE)))
        untimed = pc.and_not(is_midnight(times), has_offset(columns["time"]))
        columns["time"] = times if settled else pc.if_else(untimed, end_of_day(times), times)
        columns["note_type"] = pc.utf8_lower(trim(columns["note_type"]))
        yield pa.table(columns).select(_schema(wanted).names).cast(_schema(wanted))


def _check_ids(catalogue: pd.DataFrame) -> None:
    refuse_any(catalogue, catalogue["note_id"].isna(), "no note_id. Give every note one.")
    for name in IDS:
        refuse_any(
            catalogue,
            catalogue[name].str.fullmatch(r"\d([.,]\d+)?[eE]\+\d+"),
            f"a spreadsheet has rounded the {name} to a form like 1.2E+11. Export the ids as text.",
        )
    refuse_repeats(
        catalogue,
        "note_id",
        lambda earlier: (
            f"duplicate note_id, the same as in {earlier}. Give each note its own id, "
            "or keep one of the rows."
        ),
    )
