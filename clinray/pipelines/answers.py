"""`review import` and `current`: people's answers in, and laid over the predictions."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.records.outputs import claim
from clinray.records.queue import not_among, read_answers, refuse_to_overwrite
from clinray.records.results import ANSWERS, CASE, REVIEW_LOCK, Results
from clinray.records.sheets import SHEETS, sheet_bytes
from clinray.reports.audits import Audit, audits_of
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, parquet_bytes, publish


@dataclass(frozen=True)
class Imported:
    """Of `imported`, `corrected` replace another answer, and `outdated` are for inputs that have
    changed since. `audits` is by version, over all answers so far."""

    imported: int
    corrected: int
    outdated: int
    unchanged: int
    unanswered: int
    audits: dict[str, Audit]


@dataclass(frozen=True)
class Current:
    """`never_scored` counts the examples that were only ever rejected, and so have no row."""

    file: Location
    rows: int
    answered: int
    needs_review: int
    later_rejected: int
    never_scored: int
    audits: dict[str, Audit]


def review_import(scored: PathLike, file: PathLike) -> Imported:
    """Store the answers in a queue that `review_export` wrote: all of them or, if one is not
    understood, none."""
    results = Results.open(scored)
    with claim(results.folder, {}, REVIEW_LOCK) as output:
        given, unanswered = read_answers(locate(file), results)
        stored = results.answers()
        new = not_among(given, stored)
        if len(new):
            with output.parts("answers", ANSWERS).adding() as add:
                add(new.assign(answered_at=datetime.now(UTC)))
    return Imported(
        imported=len(new),
        corrected=len(new.merge(stored[CASE])),
        outdated=int(new["outdated"].sum()),
        unchanged=len(given) - len(new),
        unanswered=unanswered,
        audits=audits_of(results),
    )


def current(scored: PathLike, out: PathLike) -> Current:
    """Write the latest result for each example and target to a .parquet, .csv or .xlsx file.

    Where a person has answered, `prediction` is that answer, and `decided_by` says so.
    """
    results, file = Results.open(scored), locate(out)
    if file.suffix.lower() not in (".parquet", *SHEETS):
        raise UserError(f"--out is a .parquet, {' or '.join(SHEETS)} file. Change it.")
    refuse_to_overwrite(file, results, only_a_queue=False)
    rows = results.latest().sort_values(["example_id", "target"])
    answer, decided = rows.pop("answer"), rows["prediction"].notna()
    by = pd.Series(np.where(answer.notna(), "person", "model"), rows.index, "str")
    rejected = results.rejected()
    last = rejected.reindex(rows["example_id"]).set_axis(rows.index)
    rows = rows.assign(
        model_prediction=rows["prediction"],
        prediction=answer.fillna(rows["prediction"]),
        needs_review=rows["needs_review"] & answer.isna(),
        decided_by=by.where(answer.notna() | decided),
        later_rejected=last["reason"].where(last["rejected_at"] > rows["scored_at"]),
    )
    if file.suffix.lower() == ".parquet":
        publish(file, parquet_bytes(pa.Table.from_pandas(rows, preserve_index=False)))
    else:
        publish(file, sheet_bytes(rows, file))
    return Current(
        file=file,
        rows=len(rows),
        answered=int(answer.count()),
        needs_review=int(rows["needs_review"].sum()),
        later_rejected=int(rows["later_rejected"].count()),
        never_scored=len(rejected) - rows["example_id"][last["reason"].notna()].nunique(),
        audits=audits_of(results),
    )
