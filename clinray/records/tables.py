"""Any table that a user brings, streamed as Arrow batches of strings."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip, igzip_lib  # twice as fast as zlib

from clinray.records.columns import Wanted
from clinray.records.delimited import Row, delimited_rows, find_header
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location

DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".txt")
JSON_LINES = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
FORMATS = "CSV, TSV, JSON Lines or Parquet (.csv, .tsv, .jsonl, .parquet), gzipped or not"

LONGEST_CELL = 10_000_000
LONGEST_LINE = 8 * LONGEST_CELL  # JSON may spend six characters on one
BATCH_CHARACTERS = 32_000_000
BATCH_ROWS = 100_000
UNPACKING_FAILED: Any = igzip_lib.IsalError  # its type stub is wrong


def format_of(path: Location) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Location, wanted: Wanted) -> Iterator[pa.Table]:
    """Batches with every wanted column, null where the file lacks it, and each `row`'s number."""
    with opened(path) as file:
        yield from _batches_of(file, format_of(path), wanted, str(path))


def column_names(path: Location, wanted: Wanted) -> list[str]:
    """The columns that hold single values. `wanted` tells the header from what is above it."""
    with opened(path) as file:
        if format_of(path) in PARQUET:
            return [f.name for f in pq.read_schema(file) if not pa.types.is_nested(f.type)]
        if format_of(path) in DELIMITED:
            return find_header(lines_of(file, str(path)), wanted)[1]
        flat: dict[str, bool] = {}
        for _, record in json_objects(lines_of(file, str(path)), str(path)):
            flat |= {
                k: flat.get(k, True) and not isinstance(v, list | dict) for k, v in record.items()
            }
        return [name for name in flat if flat[name]]


@contextmanager
def opened(path: Location) -> Iterator[Any]:
    """The file's bytes, unpacked. What goes wrong in reading them is told as the user's mistake."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    if format_of(path) not in DELIMITED + JSON_LINES + PARQUET:
        raise UserError(f"{path} is not in a format that can be read. Save it as {FORMATS}.")
    try:
        with path.open("rb") as file:
            yield igzip.IGzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
    except UnicodeError:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from None
    except PermissionError:
        raise UserError(f"{path} cannot be read. Check its permissions.") from None
    except (EOFError, OSError, UNPACKING_FAILED, pa.ArrowInvalid):
        raise UserError(f"{path} is truncated or damaged. Copy or export it again.") from None


def read_whole(path: Location, wanted: Wanted) -> pa.Table:
    batches = list(read_table(path, wanted))
    if not batches:
        raise UserError(f"{path} has no rows. Check the export.")
    return pa.concat_tables(batches)


def as_strings(table: pa.Table, wanted: Wanted, source: str, first_row: int = 1) -> pa.Table:
    """A typed table in the form that `read_table` gives."""
    columns = dict.fromkeys(wanted.names, pa.nulls(len(table), pa.large_string()))
    for name, place in wanted.locate(table.column_names, source).items():
        column = table.column(place)
        try:
            # Whole numbers turn to floats beside a null, and would print as 1e+10.
            if pa.types.is_floating(column.type) and name.endswith("_id"):
                column = column.cast(pa.int64())
            columns[name] = column.cast(pa.large_string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise UserError(
                f"{source}: column '{wanted.spelling(name)}' holds {column.type}. Save it as text."
            ) from None
    return pa.table({**columns, "row": pa.arange(first_row, first_row + len(table))})


def _batches_of(file: Any, kind: str, wanted: Wanted, source: str) -> Iterator[pa.Table]:
    if kind in PARQUET:
        return _parquet_batches(file, wanted, source)
    lines = lines_of(file, source)
    if kind in JSON_LINES:
        return batched(_json_rows(lines, wanted, source), wanted)
    return batched(delimited_rows(lines, wanted, source, LONGEST_CELL), wanted)


def lines_of(file: IO[bytes], source: str) -> Iterator[str]:
    with io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise UserError(
                    f"{source} has a line over {LONGEST_LINE:,} characters. Write one row a line."
                )
            yield line


def _parquet_batches(file: IO[bytes], wanted: Wanted, source: str) -> Iterator[pa.Table]:
    parquet = pq.ParquetFile(file)
    header = parquet.schema_arrow.names
    names = list({header[place] for place in wanted.locate(header, source).values()})
    row = 1
    for batch in parquet.iter_batches(batch_size=8192, columns=names):
        yield as_strings(pa.table(batch), wanted, source, row)
        row += len(batch)


def json_objects(lines: Iterator[str], source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(
                f"{source}, row {number}: not a whole JSON object. If the file is truncated, "
                "copy it again. If not, write one object a line."
            )
        yield number, record


def _json_rows(lines: Iterator[str], wanted: Wanted, source: str) -> Iterator[Row]:
    places_in = lru_cache(maxsize=64)(lambda keys: wanted.find(keys, source))
    seen: dict[str, str] = {}  # JSON may leave a null out, so a column can first appear late
    keys = None
    for number, record in json_objects(lines, source):
        keys, values = tuple(record.keys()), tuple(record.values())
        cells: dict[str, str | None] = {}
        for name, place in places_in(keys).items():
            if isinstance(value := values[place], list | dict):
                raise UserError(f"{source}, row {number}: '{keys[place]}' is nested. Make it text.")
            if isinstance(value, str) and not value.isascii():  # JSON allows half a character
                value = value.encode(errors="replace").decode()
            cells[name] = str(value).lower() if isinstance(value, bool) else value
            seen[name] = keys[place]
        yield number, cells
    if keys is not None:
        elsewhere = [key for name, key in seen.items() if name not in places_in(keys)]
        wanted.locate([*keys, *elsewhere], source)


def batched(rows: Iterator[Row], wanted: Wanted) -> Iterator[pa.Table]:
    while True:
        batch, characters = [], 0
        for row in rows:
            batch.append(row)
            characters += sum(map(len, filter(None, row[1].values())))
            if characters > BATCH_CHARACTERS or len(batch) == BATCH_ROWS:
                break
        if not batch:
            return
        columns = {
            name: pa.array([cells.get(name) for _, cells in batch], pa.large_string())
            for name in wanted.names
        }
        yield pa.table({**columns, "row": pa.array([number for number, _ in batch], pa.int64())})
