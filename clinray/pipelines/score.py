"""`score`: decide the examples that are new or changed."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from clinray.cohorts.steps import OUTSIDE, Step
from clinray.decisions.costs import REVIEW
from clinray.decisions.drift import Shift
from clinray.models.interface import NO_ANSWER
from clinray.models.vectors import VectorCache
from clinray.pipelines import monitoring
from clinray.pipelines.inference import run_over
from clinray.pipelines.ledger import FACTS, read_what_changed
from clinray.pipelines.reading import Reading
from clinray.pipelines.rejects import record_rejects
from clinray.records.opening import plain_tables
from clinray.records.outputs import Output, claim
from clinray.records.parts import CACHE
from clinray.records.results import predictions_schema, probability_columns
from clinray.records.times import parse_time
from clinray.registry.bundle import Bundle
from clinray.registry.runs import Run, start_run
from clinray.registry.versions import Found, find_model
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, parquet_bytes, publish
from clinray.runtime.storage import working_folder


@dataclass(frozen=True)
class Scored:
    """Each input is in exactly one of the five counts. `needs_review` is a part of `scored`.
    `drift` is the size of each difference from the bundle's reference."""

    model: str
    version: str
    run_id: str
    predictions: Location
    scored: int
    skipped: int
    pending: int
    excluded: int
    rejected: int
    needs_review: int
    tokens_encoded: int
    drift: dict[str, float]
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
    began, folder, result = time.monotonic(), locate(out), None
    start = None if since is None else parse_time(str(since), "--since")
    with working_folder() as work:
        found = find_model(model, work)
        task, targets = found.bundle.manifest.task, found.bundle.targets
        reading = Reading.of(task.recipe, data, work, task.columns, columns, start is not None)
        owner = {"job": "score", "model": found.name, "classes": list(targets.classes)}
        owner |= {"targets": list(targets.names), "unit": task.unit}
        try:
            with claim(folder, owner) as output, start_run(f"{found.name}-scoring", "score") as run:
                run.log_parameters({"model": found.name, "version": found.version})
                result = Night(found, output, start, rescore).run(reading, run.id)
                _record(run, result, time.monotonic() - began)
        except UserError as error:
            if result is None:
                raise
            unrecorded = f"The results are written, but the night is not on record. {error}"
            result = replace(result, alarm=_joined(result.alarm, unrecorded.replace("\n", " ")))
    return result


class Night:
    """What would quiet an alarm is written last, so that a night that fails and is run again still
    raises it: the rejects, the ledger, and the mark of how far the parts have been checked."""

    def __init__(
        self, found: Found[Bundle], output: Output, start: pd.Timestamp | None, rescore: bool
    ) -> None:
        self.found, self.bundle, self.output, self.start = found, found.bundle, output, start
        self.predictions = output.parts("predictions", predictions_schema(self.bundle.classes))
        self.same = ["input_hash", "version"] if rescore else ["input_hash"]

    def run(self, reading: Reading, run_id: str) -> Scored:
        ledger_file, mark = (self.output.folder / CACHE / n for n in ("ledger.parquet", "checked"))
        if files := plain_tables(reading.path):
            index, unread, ledger = read_what_changed(reading, files, ledger_file, self._is_due)
        else:
            index, ledger = reading.examples(), None
            unread = index[FACTS][:0]
        if not mark.is_file():
            publish(mark, self.predictions.last.encode())
        due = index[self._is_due(index)]
        scored, needs_review, tokens_encoded = self._add_predictions(due)
        unanswered = f"{NO_ANSWER} They are pending." if scored < len(due) else None

        columns = ["example_id", "target", *probability_columns(self.bundle.classes)]
        unchecked = self.predictions.read(columns, after=mark.read_bytes().decode()).to_pandas()
        tonight = index.merge(unchecked[["example_id"]].drop_duplicates())
        shifts = monitoring.find_shifts(self.bundle, tonight, unchecked)
        drifted = monitoring.tell(shifts, len(tonight), self.bundle.manifest.task.unit)
        inputs = pd.concat([index[FACTS], unread], ignore_index=True)
        outside = self._is_outside(inputs)
        left_out = inputs["left_out"][~outside]
        if ledger:
            publish(ledger_file, parquet_bytes(ledger))
        rejected, many = record_rejects(inputs[~outside], self.output, "example_id", len(tonight))
        publish(mark, self.predictions.last.encode())
        return Scored(
            model=self.found.name,
            version=self.found.version,
            run_id=run_id,
            predictions=self.predictions.folder,
            scored=scored,
            skipped=int(left_out.isna().sum()) - len(due),
            pending=int((left_out == Step.PENDING).sum()) + len(due) - scored,
            excluded=int(outside.sum()),
            rejected=rejected,
            needs_review=needs_review,
            tokens_encoded=tokens_encoded,
            drift=_largest(shifts),
            alarm=_joined(many, drifted, unanswered),
        )

    def _is_outside(self, rows: pd.DataFrame) -> np.ndarray:
        older = rows["prediction_time"] < (self.start or pd.NaT)
        return (rows["left_out"].isin(OUTSIDE) | older).to_numpy()

    def _is_due(self, rows: pd.DataFrame) -> np.ndarray:
        asked = rows[FACTS].assign(version=self.found.version)
        done = self.predictions.is_latest(asked, "example_id", self.same)
        return rows["left_out"].isna().to_numpy() & ~self._is_outside(rows) & ~done

    def _add_predictions(self, due: pd.DataFrame) -> tuple[int, int, int]:
        """Returns how many were scored and need review, and how many tokens were encoded."""
        found, bundle, scored, needs_review, tokens_encoded = self.found, self.bundle, 0, 0, 0
        # A note on its own never comes back with more.
        grows = bundle.manifest.task.unit != "note" and len(due)
        cache = VectorCache.of(bundle.encoder) if grows and bundle.encoder else None
        if len(due) and not found.reference.startswith("models:/"):
            publish(self.output.folder / "models" / found.version, found.reference.encode())
        due = cache.look_up(due) if cache else due
        with self.predictions.adding() as add, cache.listing() if cache else nullcontext() as keep:
            for rows, raw in run_over(bundle.model(), due, "Scoring", cache) if len(due) else ():
                answered = ~np.isnan(raw).any(axis=(1, 2))
                rows, raw, scored = rows[answered], raw[answered], scored + int(answered.sum())
                if not len(rows):
                    continue
                stamp = {"model": found.name, "version": found.version}
                each_target = rows.loc[rows.index.repeat(raw.shape[1])]
                each_target = each_target.assign(**stamp, scored_at=datetime.now(UTC))
                add({**each_target, **bundle.answer(raw)})
                needs_review += int((bundle.decide(raw) == REVIEW).any(axis=1).sum())
                tokens_encoded += int(rows["tokens_encoded"].sum())
                if keep:
                    keep(rows)
        return scored, needs_review, tokens_encoded


def _largest(shifts: list[Shift]) -> dict[str, float]:
    return {shift.name: shift.size for shift in sorted(shifts, key=lambda shift: shift.size)}


def _joined(*alarms: str | None) -> str | None:
    return " ".join(filter(None, alarms)) or None


def _record(run: Run, result: Scored, seconds: float) -> None:
    figures: dict[str, float] = {k: v for k, v in vars(result).items() if isinstance(v, int)}
    figures |= {f"drift_{name}": size for name, size in result.drift.items()}
    figures |= {"seconds": seconds, "scored_a_second": result.scored / seconds}
    figures |= {"review_share": result.needs_review / result.scored} if result.scored else {}
    figures["alarm"] = bool(result.alarm)
    run.log_curves((name, 0, float(value)) for name, value in figures.items())
    if result.alarm:
        run.describe(result.alarm)
