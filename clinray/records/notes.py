"""The adapter for a table of notes: one pass over its files, into records bucketed by patient."""

import math
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clinray.records.cells import patient_ids, refuse_any, refuse_repeats, trimmed
from clinray.records.columns import Wanted
from clinray.records.sources import list_files, partition_values, text_bytes
from clinray.records.tables import read_table
from clinray.runtime.settings import Settings
from clinray.runtime.stages import fan_out, worth_ray

NOTES = pa.schema([("note_id", pa.large_string()), ("text", pa.large_string())])

BUCKET_BYTES = 16_000_000
MOST_BUCKETS = 128  # each is an open file
TASK_BYTES = 128_000_000
BYTES_A_SECOND = 30_000_000
CURE = "Rename the column, or say which one it is, as in `--column text=REPORT`."


class NoteColumns(Settings):
    """The table's own names for our columns."""

    note_id: str = "note_id"
    text: str = "text"
    patient_id: str = "patient_id"
    time: str = "time"
    split: str = "split"

    def wanted(self, *required: str, optional: tuple[str, ...] = (), **renamed: str) -> Wanted:
        """Ids and text, and these too. An optional column that the user has named must be there."""
        names = {**self.model_dump(), **renamed}
        named = [name for name in optional if names[name] != name]
        needed = tuple(dict.fromkeys(["note_id", "text", *required, *named]))
        rest = tuple(
            name for name in dict.fromkeys(["patient_id", *optional]) if name not in needed
        )
        return Wanted(needed, rest, names, CURE)


@dataclass(frozen=True)
class Records:
    """Notes on disk, and a catalogue of them that holds all but their text."""

    catalogue: pd.DataFrame
    buckets: list[list[str]]
    on_ray: bool


def ingest_notes(source: Path, wanted: Wanted, folder: Path) -> Records:
    """Read all of `source`, so that a damaged file is refused before any result is written."""
    files = list_files(source)
    sizes = np.array([text_bytes(path) for path in files])
    n_buckets = min(MOST_BUCKETS, max(1, math.ceil(sizes.sum() / BUCKET_BYTES)))
    on_ray = worth_ray(sizes.sum() / BYTES_A_SECOND)
    tasks = pd.Series(map(str, files)).groupby((sizes.cumsum() - sizes) // TASK_BYTES)
    blocks = [pa.table({"file": group.tolist()}) for _, group in tasks]
    folder.mkdir(parents=True)
    stage = partial(_ingest_files, source, wanted, folder, n_buckets)
    tables = [_empty_catalogue(wanted), *fan_out(stage, blocks, on_ray=on_ray)]
    catalogue = pa.concat_tables(tables).to_pandas().sort_values(["file", "row"])
    buckets = [sorted(parts.unique()) for _, parts in catalogue.groupby("bucket")["part"]]
    catalogue = catalogue.drop(columns=["bucket", "part"]).reset_index(drop=True)
    _check_ids(catalogue)
    return Records(catalogue, buckets, on_ray)


def with_clean_ids(notes: pa.Table) -> pa.Table:
    for name, clean in (("note_id", trimmed), ("patient_id", patient_ids)):
        ids = pa.array(clean(notes[name].to_pandas()), pa.large_string())
        notes = notes.set_column(notes.column_names.index(name), name, ids)
    return notes


def _empty_catalogue(wanted: Wanted) -> pa.Table:
    strings = [(name, pa.large_string()) for name in wanted.names if name != "text"]
    places = [("row", pa.int64()), ("file", pa.large_string())]
    parts = [("bucket", pa.int64()), ("part", pa.large_string())]
    return pa.schema(strings + places + parts).empty_table()


def _ingest_files(
    source: Path, wanted: Wanted, folder: Path, n_buckets: int, block: pa.Table
) -> pa.Table:
    # A task that Ray retries writes new files, and only those it returns are ever read.
    attempt = uuid.uuid4().hex
    catalogue = [_empty_catalogue(wanted)]
    writers: dict[int, pq.ParquetWriter] = {}
    with ExitStack() as open_files:
        for file in block["file"].to_pylist():
            for notes in map(with_clean_ids, _read(Path(file), source, wanted)):
                owners = pc.coalesce(notes["patient_id"], notes["note_id"], "").to_numpy()
                buckets = pd.util.hash_array(owners) % n_buckets
                for bucket in np.unique(buckets).tolist():
                    part = folder / f"{bucket}-{attempt}.parquet"
                    if bucket not in writers:
                        writer = pq.ParquetWriter(part, NOTES, use_dictionary=False)
                        writers[bucket] = open_files.enter_context(writer)
                    rows = notes.filter(buckets == bucket)
                    writers[bucket].write_table(rows.select(NOTES.names))
                    rows = _with_constants(rows, file=file, bucket=bucket, part=str(part))
                    catalogue.append(rows.select(catalogue[0].schema.names))
    return pa.concat_tables(catalogue, promote_options="permissive")


def _read(path: Path, source: Path, wanted: Wanted) -> Iterator[pa.Table]:
    in_path = partition_values(path, source)
    values = list(in_path.values())
    fixed = {name: values[i] for name, i in wanted.find(list(in_path), str(path)).items()}
    in_file = replace(
        wanted,
        required=tuple(name for name in wanted.required if name not in fixed),
        optional=tuple(name for name in wanted.optional if name not in fixed),
    )
    return (_with_constants(notes, **fixed) for notes in read_table(path, in_file))


def _with_constants(table: pa.Table, **values: object) -> pa.Table:
    for name, value in values.items():
        kind = pa.int64() if isinstance(value, int) else pa.large_string()
        table = table.append_column(name, pa.repeat(pa.scalar(value, kind), len(table)))
    return table


def _check_ids(catalogue: pd.DataFrame) -> None:
    refuse_any(catalogue, catalogue["note_id"].isna(), "no note_id. Give every note one.")
    for name in ("note_id", "patient_id"):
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
