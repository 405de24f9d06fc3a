"""`score`: decide the examples that are new or changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa

from clinray.cohorts.steps import OUTSIDE, Step
from clinray.decisions.costs import REVIEW
from clinray.pipelines.inference import run_over
from clinray.pipelines.reading import read_examples
from clinray.pipelines.rejects import record_rejects
from clinray.records.outputs import TIMESTAMP, Parts, claim
from clinray.records.times import parse_time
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
    """Add a prediction to `out` for each example that has none, or whose inputs have changed.

    `since` leaves out those with an earlier prediction time. `rescore` also redoes what another
    version scored. `columns` maps our column names to the table's, over the task's mapping.
    """
    folder = local_path(out)
    start = None if since is None else parse_time(str(since), "--since")
    with working_folder() as work:
        found = find_model(model, work)
        task = found.bundle.manifest.task
        index = read_examples(task.recipe, data, work, task.columns, columns, start is not None)
        outside = index["left_out"].isin(OUTSIDE) | (index["prediction_time"] < (start or pd.NaT))
        index = index[~outside].assign(model=found.name, version=found.version)

        owner = {"job": "score", "model": found.name, "classes": list(found.bundle.targets.classes)}
        with claim(
            folder, owner | {"targets": list(found.bundle.targets.names), "unit": task.unit}
        ):
            rejected, alarm = record_rejects(index, folder, "example_id")
            sound = index[index["left_out"].isna()]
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
        pending=int((index["left_out"] == Step.PENDING).sum()),
        excluded=int(outside.sum()),
        rejected=rejected,
        needs_review=needs_review,
        alarm=alarm,
    )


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
            each_target = rows.loc[rows.index.repeat(raw.shape[1])]
            add({**each_target.assign(scored_at=datetime.now(UTC)), **found.bundle.answer(raw)})
            needs_review += int((found.bundle.decide(raw) == REVIEW).any(axis=1).sum())
    return needs_review
