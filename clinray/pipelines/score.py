"""`score`: decide the notes that are new or changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.examples import read_examples
from clinray.pipelines.inference import run_over
from clinray.pipelines.rejects import record_rejects
from clinray.records.notes import NoteColumns
from clinray.records.outputs import TIMESTAMP, Parts, claim
from clinray.records.times import parse_time, parse_times
from clinray.registry.versions import Found, find_model
from clinray.runtime.storage import PathLike, local_path, working_folder


@dataclass(frozen=True)
class Scored:
    """Each input is in exactly one of the five counts. `needs_review` is a part of `scored`."""

    model: str
    version: str
    predictions: Path
    scored: int
    skipped: int
    pending: int
    excluded: int
    rejected: int
    needs_review: int
    alarm: str | None


def score(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    since: str | datetime | None = None,
    rescore: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Scored:
    """Add a prediction to `out` for each note that has none, or whose text has changed.

    `since` leaves out notes from before that time. `rescore` also redoes what another version
    scored. `columns` maps our column names to the table's, where the task's mapping does not.
    """
    folder = local_path(out)
    start = None if since is None else parse_time(str(since), "--since")
    with working_folder() as work:
        found = find_model(model, work)
        names = {**found.bundle.manifest.task.columns.model_dump(), **(columns or {})}
        required = [*(columns or {}), *(["time"] if start is not None else [])]
        wanted = replace(
            NoteColumns.parse(names, "--column").wanted(*required), or_ours=not columns
        )
        everything = read_examples(data, wanted, work)
        index = everything if start is None else everything[~_before(everything, start)]
        index = index.assign(model=found.name, version=found.version)

        owner = {"job": "score", "model": found.name, "classes": list(found.bundle.classes.names)}
        with claim(folder, owner):
            rejected, alarm = record_rejects(index, folder, "example_id")
            sound = index[index["rejected"].isna()]
            predictions = Parts(folder / "predictions", _schema(found))
            same = ["input_hash", "version"] if rescore else ["input_hash"]
            done = predictions.is_latest(sound, "example_id", same)
            needs_review = _add_predictions(found, sound[~done], predictions)
    return Scored(
        model=found.name,
        version=found.version,
        predictions=predictions.folder,
        scored=int((~done).sum()),
        skipped=int(done.sum()),
        pending=0,  # a note's prediction time is its own, so a note that exists is due
        excluded=len(everything) - len(index),
        rejected=rejected,
        needs_review=needs_review,
        alarm=alarm,
    )


def _before(index: pd.DataFrame, start: pd.Timestamp) -> np.ndarray:
    """A note with no time is kept, and one with only a date counts from the end of that day."""
    before = pd.Series(False, index.index)
    for _, rows in index.groupby("file"):
        times = parse_times(rows)
        dated_only = times == times.dt.normalize()
        before[rows.index] = np.where(dated_only, times < start.normalize(), times < start)
    return before.to_numpy()


def _schema(found: Found) -> pa.Schema:
    return pa.schema(
        [
            ("example_id", pa.string()),
            ("patient_id", pa.string()),
            *found.bundle.answer_fields,
            ("tokens_dropped", pa.int64()),
            ("input_hash", pa.string()),
            ("model", pa.string()),
            ("version", pa.string()),
            ("scored_at", TIMESTAMP),
        ]
    )


def _add_predictions(found: Found, due: pd.DataFrame, predictions: Parts) -> int:
    needs_review = 0
    with predictions.adding() as add:
        for rows, raw in run_over(found.bundle.model(), due, "Scoring") if len(due) else ():
            answers = found.bundle.answer(raw)
            add({**rows.assign(scored_at=datetime.now(UTC)), **answers})
            needs_review += int(answers["needs_review"].to_numpy(zero_copy_only=False).sum())
    return needs_review
