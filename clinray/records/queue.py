"""The queue as people see it, and their answers in it."""

import hashlib

import numpy as np
import pandas as pd

from clinray.records.cells import NO_AND_YES, YES_OR_NO, in_words, refuse_any, refuse_repeats
from clinray.records.columns import Wanted
from clinray.records.results import CASE, Results, probability_columns
from clinray.records.sheets import SHEETS, read_sheet
from clinray.runtime.errors import MissingColumn, UserError
from clinray.runtime.files import Location

ANSWERED = Wanted(("case", "answer"), cure="Keep the queue's columns `answer` and `case`.")
HASH_DIGITS = 12


def for_people(queue: pd.DataFrame, examples: list[dict], classes: tuple[str, ...]) -> pd.DataFrame:
    """An audit shows nothing of what the model thinks, which would sway the answer."""
    unsure = queue["needs_review"].astype(bool)
    others = {
        kind: ["\n".join(example[kind]) for example in examples]
        for kind in ("static", "events")
        if any(example[kind] for example in examples)
    }
    return pd.DataFrame(
        {
            "answer": "",
            "choices": " / ".join(in_words(classes)),
            **{name: queue[name] for name in ("target", "example_id", "patient_id")},
            "queued_as": unsure.map({True: "unsure", False: "audit"}),
            **{name: queue[name].round(3).where(unsure) for name in probability_columns(classes)},
            "passages": queue["passages"],
            "text": pd.Series(map(_text, examples), queue.index, "str"),
            **others,
            # Last and never empty: Excel drops the empty cells at the end of a row.
            "case": case_keys(queue),
        },
        queue.index,
    )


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
        given = read_answers(file, results)[0]
    except UserError as error:
        if only_a_queue or not isinstance(error, MissingColumn):
            raise UserError(
                f"{file} exists, and cannot be imported as this queue. Choose another --out."
            ) from None
        return
    if unsaved := len(not_among(given, results.answers(every=True))):
        raise UserError(
            f"{file} holds {unsaved:,} answers that are not imported. Run `clinray review import` "
            "first, or choose another --out."
        )


def read_answers(file: Location, results: Results) -> tuple[pd.DataFrame, int]:
    """The answered cases, as the rows that were predicted, and how many have no answer."""
    rows = read_sheet(file, ANSWERED).astype({"case": "str", "answer": "str"})
    rows = rows.assign(case=rows["case"].str.strip().str.lower(), typed=rows["answer"].str.strip())
    given = rows[rows["typed"] != ""]
    given = given.assign(answer=given["typed"].map(lambda typed: _class(typed, results.classes)))
    choices = ", ".join(in_words(results.classes))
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
    for spelling in (typed, YES_OR_NO.get(typed) if set(known) == set(NO_AND_YES) else None):
        if spelling in known:
            return known[spelling]
    numbers = pd.to_numeric(pd.Series([typed.replace(",", "."), *known]), errors="coerce")
    same = np.flatnonzero(numbers[1:] == numbers[0])
    return classes[same[0]] if len(same) == 1 else None


def not_among(given: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    stored = answers[[*CASE, "answer"]].drop_duplicates().assign(stored=True)
    return given[given.merge(stored, "left", [*CASE, "answer"])["stored"].isna().to_numpy()]


def _text(example: dict[str, list[str]]) -> str:
    notes = zip(example["note_ids"], example["notes"], strict=True)
    several = len(example["notes"]) > 1
    return "\n\n".join(f"[Note {name}]\n" * several + text for name, text in notes)
