"""A database's CSV export, of up to hundreds of millions of rows, streamed by Arrow's reader."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clinray.records.columns import Wanted
from clinray.records.delimited import find_header, locate
from clinray.records.schemas import TEXT
from clinray.records.tables import DELIMITED, LONGEST_CELL, format_of, lines_of, opened, read_table
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, stat

BLOCK_BYTES = LONGEST_CELL  # a row must fit in one


def read_export(path: Location, wanted: Wanted) -> Iterator[pa.Table]:
    """As `read_table`, at ten times its speed on short rows."""
    if format_of(path) not in DELIMITED:
        yield from read_table(path, wanted)
        return
    try:
        yield from _batches(path, wanted)
    except (pa.ArrowInvalid, OSError):
        # Arrow's message quotes the row and does not number it. The strict reader does better.
        for _ in read_table(path, wanted):
            pass
        raise UserError(f"{path} has rows of uneven length. Export it again.") from None


def _batches(path: Location, wanted: Wanted) -> Iterator[pa.Table]:
    with opened(path) as file:
        above, header, dialect = find_header(lines_of(file, str(path)), wanted)
    places = locate(above, header, wanted, str(path))
    names = [str(place) for place in range(len(header))]

    def skip_blank(row: Any) -> str:
        return "error" if row.text.strip(f'{dialect.delimiter} \t"') else "skip"

    row, last = above + 2, None
    with opened(path) as stream:
        for batch in pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=above + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=skip_blank
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[place] for place in places.values()],
                column_types=dict.fromkeys(names, TEXT),
            ),
        ):
            columns = dict.fromkeys(wanted.names, pa.nulls(len(batch), TEXT))
            columns |= dict(zip(places, batch.columns, strict=True))
            table = pa.table({**columns, "row": pa.arange(row, row + len(batch))})
            row += len(batch)
            last = table[-1:].to_pylist()[0] if len(table) else last
            yield _without_filler(table, places, header)
    if last and path.suffix.lower() != ".gz":
        _refuse_an_open_quote(
            path, [last[name] for name in places if places[name] + 1 == len(header)]
        )


def _without_filler(table: pa.Table, places: dict[str, int], header: list[str]) -> pa.Table:
    """Rows of empty cells, and the header where it comes again."""
    first = next(iter(places))
    suspect = pc.is_in(table[first], pa.array(["", header[places[first]]], TEXT))
    if not pc.any(suspect).as_py():
        return table
    for name, place in places.items():
        suspect = pc.and_(suspect, pc.is_in(table[name], pa.array(["", header[place]], TEXT)))
    return table.filter(pc.invert(suspect))


def _refuse_an_open_quote(path: Location, last_cells: list[str]) -> None:
    """Arrow closes a quote that the end of the file leaves open."""
    for cell in last_cells:
        unclosed = b'"' + cell.replace('"', '""').encode()
        with path.open("rb") as file:
            file.seek(-min(len(unclosed) + 1, stat(path).size), os.SEEK_END)
            if cell and file.read()[1:] == unclosed:
                raise pa.ArrowInvalid
