"""Inputs that a job could not use: listed, counted, and an alarm when there are many."""

from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa

from clinray.cohorts.steps import REJECTED
from clinray.records.outputs import Output
from clinray.records.parts import write_part
from clinray.records.results import rejects_schema
from clinray.runtime.files import Location

ALARM_SHARE = 0.1
ALARM_FROM = 5


def record_rejects(
    index: pd.DataFrame, output: Output, key: str, accepted: int
) -> tuple[int, str | None]:
    """List the rejected rows of `index` that are not listed yet. Returns how many rows are
    rejected, and the alarm if there is one. `accepted` is how many others are new."""
    listed = output.parts("rejected", rejects_schema(key))
    rejects = index[index["left_out"].isin(REJECTED)]
    rejects = rejects.assign(**{key: rejects["example_id"]}, reason=rejects["left_out"])
    new = rejects[~listed.is_latest(rejects, key, ["input_hash"])]
    with listed.adding() as add:
        if len(new):
            add(new.assign(rejected_at=datetime.now(UTC)))
    # Among tonight's inputs, which a long history would hide; and among all, for a run repeated.
    tonight = _alarm(new, len(new) + accepted, len(index), listed.folder)
    return len(rejects), tonight or _alarm(rejects, len(index), len(index), listed.folder)


def write_rejects(
    rejects: pd.DataFrame, accepted: int, staging: Location, folder: Location
) -> str | None:
    """For a job on notes whose result replaces the last. Returns the alarm if there is one."""
    columns = {"note_id": rejects["example_id"], "reason": rejects["left_out"]}
    table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    write_part(table, staging / "rejected", "0")
    inputs = len(rejects) + accepted
    return _alarm(rejects, inputs, inputs, folder / "rejected")


def _alarm(rows: pd.DataFrame, among: int, inputs: int, listed: Location) -> str | None:
    if len(rows) <= ALARM_SHARE * among or len(rows) < min(ALARM_FROM, inputs):
        return None
    return (
        f"{len(rows):,} of {among:,} inputs were rejected, most for one reason: "
        f"{rows['left_out'].mode()[0]}. They are listed in {listed}. Check the export."
    )
