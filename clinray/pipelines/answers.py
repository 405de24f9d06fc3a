"""`review import` and `current`: people's answers in, and laid over the predictions."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.decisions.limits import at_least
from clinray.records.cells import YES_OR_NO, refuse_any, refuse_repeats
from clinray.records.columns import Wanted
from clinray.records.outputs import claim
from clinray.records.results import ANSWERS, CASE, REVIEW_LOCK, Results
from clinray.records.sheets import SHEETS, read_sheet, sheet_bytes
from clinray.runtime.errors import MissingColumn, UserError
from clinray.runtime.files import Location, PathLike, locate, parquet_bytes, publish

ANSWERED = Wanted(("case", "answer"), cure="Keep the queue's columns `answer` and `case`.")
HASH_DIGITS = 12


@dataclass(frozen=True)
class Audit:
    """The share of audited decisions that people agreed with, and its 95% interval."""

    cases: int
    accuracy: float
    low: float
    high: float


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
    file: Location
    rows: int
    answered: int
    needs_review: int
    audits: dict[str, Audit]


def review_import(scored: PathLike, file: PathLike) -> Imported:
    """Store the answers in a queue that `review_export` wrote: all of them or, if one is not
    understood, none."""
    results = Results.open(scored)
    with claim(results.folder, {}, REVIEW_LOCK) as output:
        given, unanswered = _read_answers(locate(file), results)
        stored = results.answers()
        new = _not_among(given, stored)
        if len(new):
            with output.parts("answers", ANSWERS).adding() as add:
                add(new.assign(answered_at=datetime.now(UTC)))
    return Imported(
        imported=len(new),
        corrected=len(new.merge(stored[CASE])),
        outdated=int(new["outdated"].sum()),
        unchanged=len(given) - len(new),
        unanswered=unanswered,
        audits=_audits(results),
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
    rows = rows.assign(
        model_prediction=rows["prediction"],
        prediction=answer.fillna(rows["prediction"]),
        needs_review=rows["needs_review"] & answer.isna(),
        decided_by=by.where(answer.notna() | decided),
    )
    if file.suffix.lower() == ".parquet":
        publish(file, parquet_bytes(pa.Table.from_pandas(rows, preserve_index=False)))
    else:
        publish(file, sheet_bytes(rows, file))
    waiting = int(rows["needs_review"].sum())
    return Current(file, len(rows), int(answer.count()), waiting, _audits(results))


def case_keys(rows: pd.DataFrame) -> pd.Series:
    """What names a row in the queue. A spreadsheet may turn an id into a date or a number, but it
    leaves these alone."""
    named = rows[[*CASE, "version"]].itertuples(index=False)
    digests = [hashlib.sha256("\0".join(names).encode()).hexdigest()[:12] for names in named]
    return "k" + rows["input_hash"].str[:HASH_DIGITS] + "x" + pd.Series(digests, rows.index, "str")


def refuse_to_overwrite(file: Location, results: Results, only_a_queue: bool) -> None:
    """Guard the results' own tables, and answers that have not been imported."""
    if str(file).startswith(f"{results.folder}/") and file.parent != results.folder:
        raise UserError(f"{file} would be taken for a part of the results. Choose another --out.")
    if file.is_dir():
        raise UserError(f"{file} is a folder. Choose another --out.")
    if not file.is_file() or file.suffix.lower() not in SHEETS:
        return
    try:
        given = _read_answers(file, results)[0]
    except UserError as error:
        if only_a_queue or not isinstance(error, MissingColumn):
            raise UserError(
                f"{file} exists, and cannot be imported as this queue. Choose another --out."
            ) from None
        return
    if unsaved := len(_not_among(given, results.answers(every=True))):
        raise UserError(
            f"{file} holds {unsaved:,} answers that are not imported. Run `clinray review import` "
            "first, or choose another --out."
        )


def _read_answers(file: Location, results: Results) -> tuple[pd.DataFrame, int]:
    """The answered cases, as the rows that were predicted, and how many have no answer."""
    rows = read_sheet(file, ANSWERED).astype({"case": "str", "answer": "str"})
    rows = rows.assign(case=rows["case"].str.strip().str.lower(), typed=rows["answer"].str.strip())
    given = rows[rows["typed"] != ""]
    given = given.assign(answer=given["typed"].map(lambda typed: _class(typed, results.classes)))
    choices = ", ".join(results.classes)
    cure = f"the answer is none of: {choices}. Fix it, or leave it empty. Nothing was imported."
    refuse_any(given, given["answer"].isna(), cure)
    given = given.drop_duplicates(["case", "answer"])
    refuse_repeats(given, "case", "this case has another answer in {}. Keep one.".format)

    predicted = results.predictions()
    latest = predicted.groupby(["example_id", "target"])["input_hash"].transform("last")
    predicted = predicted.assign(outdated=predicted["input_hash"] != latest)
    near = predicted["input_hash"].str[:HASH_DIGITS].isin(given["case"].str[1 : 1 + HASH_DIGITS])
    predicted = predicted[near].assign(case=case_keys).drop_duplicates("case")
    cure = f"this case is not in {results.folder}. Check the folder, and the column `case`."
    refuse_any(given, ~given["case"].isin(predicted["case"]), cure)
    answered = given[["case", "answer"]].astype("str").merge(predicted, on="case")
    return answered, rows["case"][~rows["case"].isin(["", *given["case"]])].nunique()


def _class(typed: str, classes: tuple[str, ...]) -> str | None:
    """In any case, and with what a spreadsheet does to numbers undone."""
    known = {name.lower(): name for name in classes}
    typed = typed.lower().removeprefix("'")
    for spelling in (typed, YES_OR_NO.get(typed) if set(known) == {"0", "1"} else None):
        if spelling in known:
            return known[spelling]
    numbers = pd.to_numeric(pd.Series([typed.replace(",", "."), *known]), errors="coerce")
    same = np.flatnonzero(numbers[1:] == numbers[0])
    return classes[same[0]] if len(same) == 1 else None


def _not_among(given: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    stored = answers[[*CASE, "answer"]].drop_duplicates().assign(stored=True)
    return given[given.merge(stored, "left", [*CASE, "answer"])["stored"].isna().to_numpy()]


def _audits(results: Results) -> dict[str, Audit]:
    """Over the automatic decisions that the lottery drew. Some were answered as another version's
    unsure cases, and leaving those out would flatter this one."""
    answers, audits = results.answers(), {}
    last_drawn = max(answers.dropna(subset="prediction")["input_hash"], default="")
    drawn = answers[answers["input_hash"] <= last_drawn][[*CASE, "answer"]]
    if drawn.empty:
        return {}
    decided = results.predictions().dropna(subset="prediction").merge(drawn, on=CASE)
    for version, rows in decided.drop_duplicates([*CASE, "version"]).groupby("version"):
        right, cases = (rows["answer"] == rows["prediction"]).sum(), np.array(len(rows))
        low, high = at_least(right, cases, 0.025), 1 - at_least(cases - right, cases, 0.025)
        audits[str(version)] = Audit(len(rows), float(right / cases), float(low), float(high))
    return audits
