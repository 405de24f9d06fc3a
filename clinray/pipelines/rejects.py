"""Inputs that a job could not use: listed, counted, and an alarm when there are many."""

from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa

from clinray.cohorts.steps import REJECTED
from clinray.records.outputs import Output
from clinray.records.parts import TIMESTAMP

ALARM_SHARE = 0.1
ALARM_FROM = 5


def record_rejects(
    index: pd.DataFrame, output: Output, key: str, accepted: int
) -> tuple[int, str | None]:
    """List the rejected rows of `index` that are not listed yet. Returns how many rows are
    rejected, and the alarm if there is one. `accepted` is how many others are new."""
    fields = [(name, pa.string()) for name in (key, "reason", "input_hash")]
    listed = output.parts("rejected", pa.schema([*fields, ("rejected_at", TIMESTAMP)]))
    rejects = index[index["left_out"].isin(REJECTED)]
    rejects = rejects.assign(**{key: rejects["example_id"]}, reason=rejects["left_out"])
    new = rejects[~listed.is_latest(rejects, key, ["input_hash"])]
    with listed.adding() as add:
        if len(new):
            add(new.assign(rejected_at=datetime.now(UTC)))
    # Among tonight's inputs, which a long history would hide; and among all, for a run repeated.
    for rows, among in ((new, len(new) + accepted), (rejects, len(index))):
        if len(rows) > ALARM_SHARE * among and len(rows) >= min(ALARM_FROM, len(index)):
            return len(rejects), (
                f"{len(rows):,} of {among:,} inputs were rejected, most for one reason: "
                f"{rows['reason'].mode()[0]}. They are listed in {listed.folder}. Check the export."
            )
    return len(rejects), None
