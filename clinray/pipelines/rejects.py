"""Inputs that a job could not use: listed, counted, and an alarm when there are many."""

from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa

from clinray.cohorts.steps import REJECTED
from clinray.records.outputs import TIMESTAMP, Parts

ALARM_SHARE = 0.1
ALARM_FROM = 5


def record_rejects(index: pd.DataFrame, folder: Path, key: str) -> tuple[int, str | None]:
    """List the rejected rows of `index` that are not listed yet. Returns how many rows are
    rejected, and the alarm if there is one."""
    fields = [(name, pa.string()) for name in (key, "reason", "input_hash")]
    listed = Parts(folder / "rejected", pa.schema([*fields, ("rejected_at", TIMESTAMP)]))
    rejects = index[index["left_out"].isin(REJECTED)]
    rejects = rejects.assign(**{key: rejects["example_id"]}, reason=rejects["left_out"])
    new = rejects[~listed.is_latest(rejects, key, ["input_hash"])]
    with listed.adding() as add:
        if len(new):
            add(new.assign(rejected_at=datetime.now(UTC)))
    count = len(rejects)
    if not count or count <= ALARM_SHARE * len(index) or count < min(ALARM_FROM, len(index)):
        return count, None
    return count, (
        f"{count:,} of {len(index):,} inputs were rejected, most for one reason: "
        f"{rejects['reason'].mode()[0]}. They are listed in {listed.folder}. Check the export."
    )
