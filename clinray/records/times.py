"""Dates and times in their usual spellings, without guessing between day and month."""

import pandas as pd

from clinray.records.cells import refuse_any, trimmed
from clinray.runtime.errors import UserError

YEAR_LAST = r"^(\d{1,2})[-/. ](\d{1,2})[-/. ](\d{4})"
# The lenient parser would fill in a missing century or day from today's date.
WHOLE_DATE = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{8}"
    r"|(?:\w+,? )?(?:\d{1,2}\w{0,2}[-. ]*[A-Za-z]{3,}|[A-Za-z]{3,}[. ]+\d{1,2}\w{0,2})[-,. ]*\d{4}"
)
CURE = "Write it as 2024-03-31 or 2024-03-31 14:05."


def parse_times(rows: pd.DataFrame) -> pd.Series:
    """The `time` column of one file, in UTC. A time without a zone is taken as it stands."""
    cells = trimmed(rows["time"])
    parts = cells.str.extract(YEAR_LAST).astype(float)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        unclear = parts[0].notna() & (parts[0] != parts[1])
        refuse_any(rows, unclear, f"the date could be day/month or month/day. {CURE}")
    cells = cells.str.replace(YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
    times = _to_times(cells)
    refuse_any(rows, cells.notna() & times.isna(), f"the time is not a whole date. {CURE}")
    return times


def parse_time(text: str, option: str) -> pd.Timestamp:
    time = _to_times(pd.Series([text], dtype="string")).iloc[0]
    if pd.isna(time):
        raise UserError(f"{option} {text}: this is not a date, or not a clear one. {CURE}")
    return time


def _to_times(cells: pd.Series) -> pd.Series:
    whole = cells.where(cells.str.match(f"(?:{WHOLE_DATE})").fillna(False))
    times = pd.to_datetime(whole, format="mixed", utc=True, errors="coerce")
    return times.dt.tz_localize(None).astype("datetime64[us]")
