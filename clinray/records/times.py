"""Dates and times in their usual spellings, without guessing between day and month."""

from contextlib import suppress
from datetime import timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.records.cells import refuse_any, trimmed
from clinray.records.schemas import TIME
from clinray.runtime.errors import UserError

YEAR_LAST = r"^(\d{1,2})[-/. ](\d{1,2})[-/. ](\d{4})"
NO_CENTURY = r"\d{1,2}[-/.]\w{1,3}[-/.]\d{2}\b"
# The lenient parser would fill in a missing century or day from today's date.
WHOLE_DATE = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{8}"
    r"|(?:\w+,? )?(?:\d{1,2}\w{0,2}[-. ]*[A-Za-z]{3,}|[A-Za-z]{3,}[. ]+\d{1,2}\w{0,2})[-,. ]*\d{4}"
)
CURE = "Write it as 2024-03-31 or 2024-03-31 14:05."
ORDER = "Of a table of notes, you can instead set `columns.dates` to day_first or month_first."


class TimeReader:
    """Reads one file's times, batch by batch, into UTC. One with no zone is taken as it stands."""

    def __init__(self, file: str, order: str | None = None) -> None:
        self.file = file
        # What the user has said, and what the file has shown so far.
        self.day_first, self.month_first = order == "day_first", order == "month_first"

    def __call__(self, cells: pa.ChunkedArray, row: pa.ChunkedArray) -> pa.Array:
        with suppress(pa.ArrowInvalid):  # most files are in ISO form, which Arrow reads at once
            blank = pa.scalar(None, cells.type)
            return pc.if_else(pc.equal(cells, ""), blank, cells).cast(TIME).combine_chunks()
        rows = pd.DataFrame({"time": trimmed(cells.to_pandas()), "row": row, "file": self.file})
        distinct = rows.drop_duplicates("time")
        times = self._parse(distinct).to_numpy()[
            pd.Index(distinct["time"]).get_indexer(rows["time"])
        ]
        return pa.array(times, TIME, from_pandas=True)

    def _parse(self, rows: pd.DataFrame) -> pd.Series:
        cells = rows["time"]
        refuse_any(
            rows,
            cells.str.match(NO_CENTURY),
            "the date has lost its century, as happens when a spreadsheet saves a file. Use the "
            "file as it was exported.",
        )
        parts = cells.str.extract(YEAR_LAST).astype(float)
        self.day_first |= (parts[0] > 12).any()
        self.month_first |= (parts[1] > 12).any()
        if self.day_first == self.month_first:
            unclear = parts[0].notna() & (parts[0] != parts[1])
            refuse_any(rows, unclear, f"the date could be day/month or month/day. {CURE} {ORDER}")
        order = r"\3-\2-\1" if self.day_first else r"\3-\1-\2"
        times = _to_times(cells.str.replace(YEAR_LAST, order, regex=True))
        refuse_any(rows, cells.notna() & times.isna(), f"the time is not a whole date. {CURE}")
        return times


def is_midnight(times: pa.Array) -> pa.Array:
    """Which is how a date with no time is written."""
    return pc.equal(times, pc.floor_temporal(times, unit="day"))


def has_offset(cells: pa.ChunkedArray) -> pa.Array:
    """From UTC. Such a time may fall on midnight there, and is still a time."""
    return pc.match_substring_regex(cells, r":[\d.]+ ?[+-](0[1-9]|1\d)").fill_null(False)


def end_of_day(times: pa.Array) -> pa.Array:
    return pc.add(pc.floor_temporal(times, unit="day"), pa.scalar(timedelta(days=1, seconds=-1)))


def parse_time(text: str, option: str) -> pd.Timestamp:
    time = _to_times(pd.Series([text], dtype="string")).iloc[0]
    if pd.isna(time):
        raise UserError(f"{option} {text}: this is not a date, or not a clear one. {CURE}")
    return time


def _to_times(cells: pd.Series) -> pd.Series:
    whole = cells.where(cells.str.match(f"(?:{WHOLE_DATE})").fillna(False))
    times = pd.to_datetime(whole, format="mixed", utc=True, errors="coerce")
    return times.dt.tz_localize(None).astype("datetime64[us]")
