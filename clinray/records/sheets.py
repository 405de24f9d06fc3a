"""Tables for people to open in a spreadsheet, and those tables as the spreadsheet saves them."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from clinray.records.columns import Wanted
from clinray.records.delimited import delimited_rows, find_header
from clinray.records.tables import DELIMITED, LONGEST_CELL, column_names, read_whole
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, stat

SHEETS = (".csv", ".xlsx")
# Excel cuts a cell at 32,767 UTF-16 units.
LONGEST_SHEET_CELL = 32_000
MOST_ROWS = 1_000_000
LARGEST_SHEET = 2_000_000_000  # bytes, unpacked
FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
# A spreadsheet set to another separator starts new cells inside ours.
INNER_FORMULA = re.compile(r'(?<=[\r\n;\t])(?="*(?:=|[+\-@][^\n]{0,200}?(?:\w\(|\|)))')
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def sheet_bytes(rows: pd.DataFrame, file: Location, choices: Sequence[str] = ()) -> bytes:
    """Every text stays text. A long one runs on in further columns. In a workbook, the first
    column offers `choices`."""
    columns: dict[str, pd.Series] = {}
    for name, cells in rows.items():
        is_text = pd.api.types.is_string_dtype(cells.dtype)
        columns |= _pieces(str(name), cells.astype("string")) if is_text else {str(name): cells}
    rows = pd.DataFrame(columns)
    if file.suffix.lower() == ".xlsx":
        return _workbook(rows, choices)
    for name in rows.select_dtypes("string"):
        rows[name] = rows[name].map(_defused, "ignore")
    # The byte-order mark is how Excel knows UTF-8.
    return rows.rename(columns=_defused).to_csv(index=False).encode("utf-8-sig")


def read_sheet(file: Location, wanted: Wanted) -> pd.DataFrame:
    """The wanted columns as text, with `file` and `row`."""
    if not file.is_file() or file.suffix.lower() not in (*DELIMITED, ".xlsx"):
        raise UserError(f"{file} is not a CSV or .xlsx file. Check the path, or save it as one.")
    texts = _texts(file)
    # People add sheets of their own, and split the rows among several.
    ours = [n for n, text in enumerate(texts) if _has_columns(text, wanted)] or [0]
    rows = [
        cells | {"row": row, "file": name}
        for n in ours
        for name in [f"{file}" + f", sheet {n + 1}" * (len(texts) > 1)]
        for row, cells in delimited_rows(_lines(texts[n]), wanted, name, LONGEST_CELL)
    ]
    return pd.DataFrame(rows, columns=[*wanted.names, "row", "file"])


def read_small_table(file: Location, wanted: Wanted) -> pd.DataFrame:
    """As `read_sheet`, for a table in any format that a person or a program may have written."""
    if file.suffix.lower() in (*DELIMITED, ".xlsx") and file.is_file():
        return read_sheet(file, wanted)
    return read_whole(file, wanted).to_pandas().assign(file=str(file))


def read_every_column(file: Location, wanted: Wanted) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table under its own header, and the same rows as `read_small_table` gives them."""
    rows = read_small_table(file, wanted)
    if file.suffix.lower() in (*DELIMITED, ".xlsx"):
        headers = (find_header(_lines(text), wanted)[1] for text in _texts(file))
        header = max(headers, key=wanted.count_in)
    else:
        header = column_names(file, wanted)
    names = {f"column {n}": name for n, name in enumerate(header) if name.strip()}
    table = read_small_table(file, Wanted(wanted.required, tuple(names), names))
    return table[list(names)].rename(columns=names), rows


def _texts(file: Location) -> list[str]:
    is_workbook = file.suffix.lower() == ".xlsx"
    return _worksheets(_content(file), file) if is_workbook else [read_text(file)]


def read_text(file: Location) -> str:
    from charset_normalizer import from_bytes

    decoded = from_bytes(_content(file), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    return str(decoded.best() or "")


def _content(file: Location) -> bytes:
    if not file.is_file():
        raise UserError(f"{file} is not a file. Check the path.")
    if stat(file).size > LARGEST_SHEET:
        raise UserError(f"{file} is over 2 GB. Delete the columns of text, or split it.")
    return file.read_bytes()


def _has_columns(text: str, wanted: Wanted) -> bool:
    return wanted.count_in(find_header(_lines(text), wanted)[1]) == len(wanted.required)


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _pieces(name: str, cells: pd.Series) -> dict[str, pd.Series]:
    wide = cells.str.contains("[\U00010000-\U0010ffff]").any()
    step, longest = LONGEST_SHEET_CELL // (1 + wide), cells.fillna("").str.len().max()
    starts = range(0, max(1, longest), step) if len(cells) else [0]
    return {
        f"{name}_{i + 1}" if i else name: cells.str.slice(start, start + step)
        for i, start in enumerate(starts)
    }


def _defused(text: str) -> str:
    return "'" * bool(FORMULA.match(text)) + INNER_FORMULA.sub(" ", text)


def _workbook(rows: pd.DataFrame, choices: Sequence[str]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    if len(rows) > MOST_ROWS:
        raise UserError(f"A workbook holds {MOST_ROWS:,} rows at most. Choose another format.")
    book, wrapped = Workbook(write_only=True), Alignment(wrap_text=True, vertical="top")
    sheet = book.create_sheet()
    sheet.freeze_panes = "B2"
    for place, (name, cells) in enumerate(rows.items(), 1):
        width = max([len(str(name)), *(len(str(cell)) for cell in cells[:100])])
        sheet.column_dimensions[get_column_letter(place)].width = min(80, width + 4)
    listed = ",".join(choices)
    if listed and len(listed) < 255 and not re.search('[",]', "".join(choices)):
        offer = DataValidation("list", f'"{listed}"', sqref=f"A2:A{len(rows) + 2}")
        sheet.data_validations.append(offer)

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            value = value.tz_localize(None) if isinstance(value, pd.Timestamp) else value
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, CONTROL.sub(" ", value))
        text.data_type, text.number_format, text.alignment = "s", "@", wrapped
        return text

    for row in [list(rows), *rows.astype(object).itertuples(index=False)]:
        sheet.append(list(map(cell, row)))
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _worksheets(content: bytes, file: Location) -> list[str]:
    """Each as CSV."""
    try:
        unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).filelist)
        if unpacked > LARGEST_SHEET:
            raise UserError(f"{file} is over 2 GB unpacked. Delete the columns of text.")
        sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=str, na_filter=False)
    except UserError:
        raise
    except Exception:  # the archive, its XML and openpyxl each fail in their own ways
        raise UserError(f"{file} is damaged, or has a password. Save it again without.") from None
    return [rows.to_csv(index=False, header=False) for rows in sheets.values()]
