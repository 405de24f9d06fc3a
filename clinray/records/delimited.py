"""CSV and its kin, as people and spreadsheets save them.

Arrow's reader is faster, but it takes a file cut off inside quotes for whole, and its errors
quote the row. The standard library's strict mode does neither.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from clinray.records.columns import Wanted
from clinray.runtime.errors import UserError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
LONGEST_HEADER = 100_000

Row = tuple[int, dict[str, str | None]]


def delimited_rows(
    lines: Iterator[str], wanted: Wanted, source: str, longest_cell: int
) -> Iterator[Row]:
    """The wanted cells of each row, with its number as a spreadsheet shows it."""
    head = list(islice(lines, HEADER_WITHIN_LINES))
    above, header, dialect = find_header(head, wanted)
    places = locate(above, header, wanted, source)
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    width = None
    csv.field_size_limit(max(csv.field_size_limit(), longest_cell))
    reader = csv.reader(
        chain(head[above + 1 :], lines),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.skipinitialspace,
        strict=True,
    )
    number = above + 1
    try:
        for number, cells in enumerate(reader, above + 2):
            if cells == header or not any(map(str.strip, cells)):
                continue
            # Some programs end every row with a separator, so the first row sets the width.
            width = width or max(named, len(cells))
            if len(cells) != width or any(map(str.strip, cells[named:])):
                raise UserError(
                    f"{source}, row {number}: {len(cells)} cells where the header has {named}. "
                    "If the file is truncated, copy it again. If not, remove the row, or put "
                    "quotes around text that holds a separator or a line break."
                )
            yield number, {name: cells[place] for name, place in places.items()}
    except csv.Error as error:
        raise UserError(f"{source}, row {number + 1}: {_explain(error, longest_cell)}") from None


def locate(above: int, header: list[str], wanted: Wanted, source: str) -> dict[str, int]:
    # Further down, a line that names only some of the columns could be a line of a note.
    return wanted.locate(header, source, may_show=above == 0)


def find_header(lines: Iterable[str], wanted: Wanted) -> tuple[int, list[str], type[csv.Dialect]]:
    """The first line that names the most of the wanted columns: the lines above it, its cells
    and its dialect."""
    best: tuple[int, list[str], type[csv.Dialect]] = (0, [], csv.excel)
    for above, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        if len(line) > LONGEST_HEADER:
            continue
        try:
            # Column names may hold commas, but hardly ever the other separators.
            rare = [s for s in SEPARATORS[1:] if s in re.sub('"[^"]*"', "", line)]
            dialect = csv.Sniffer().sniff(re.sub("[\"']", "", line), "".join(rare) or ",")
        except csv.Error:
            dialect = csv.excel  # a title, or a table of one column
        cells = next(csv.reader([line], dialect, doublequote=True), [])
        if wanted.count_in(cells) > wanted.count_in(best[1]):
            best = (above, cells, dialect)
        if wanted.count_in(cells) == len(wanted.required):
            break
    return best


def _explain(error: csv.Error, longest_cell: int) -> str:
    if "end of data" in str(error):
        return "the file ends inside quotes, so it looks truncated. Copy or export it again."
    if "field limit" in str(error):
        return f"a cell is over {longest_cell:,} characters. Check its quotes, or split the note."
    return 'a quote is out of place. Put quotes around the whole cell, and write " in it as "".'
