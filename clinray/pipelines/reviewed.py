"""People's answers as further training examples."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.cohort import Cohort
from clinray.cohorts.inputs import finish
from clinray.cohorts.labels import LABEL, Targets
from clinray.cohorts.splits import SPELLINGS, hashed_splits, patients_of
from clinray.cohorts.steps import Step, count_steps, leave_out, tell_steps
from clinray.records.results import Results
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location
from clinray.runtime.progress import log
from clinray.runtime.spool import stow
from clinray.tasks.task import Task


def with_answers(
    cohort: Cohort, results: Results, task: Task, targets: Targets, work: Location
) -> Cohort:
    """Only patients of the training split are added, and nothing else changes. An answer takes the
    place of the label that a training example had."""
    rows = _answered(results, task, targets, work)
    rows["patient"] = patients_of(rows) if task.one_note_per_patient else rows["patient_id"]
    leave_out(rows, rows["patient"].isna(), Step.ANSWER_NO_PATIENT)
    held_out = cohort.index[cohort.index["split"] != "train"]
    elsewhere = _splits(rows["patient"].fillna(""), cohort, task) != "train"
    for column in ("example_id", "input_hash"):
        elsewhere |= rows[column].isin(held_out[column])
    leave_out(rows, elsewhere, Step.ANSWER_HELD_OUT)

    added = rows[rows["left_out"].isna()].assign(split="train")
    earlier = cohort.index.set_index("example_id")
    for column in (LABEL + name for name in targets.names):
        added[column] = added[column].fillna(added["example_id"].map(earlier[column]))
    targets.numbers(added)
    reasons = tell_steps(count_steps(rows["left_out"]))
    log.info("Adding %s of %s reviewed examples.%s", f"{len(added):,}", f"{len(rows):,}", reasons)
    excluded = pd.concat([cohort.excluded, rows.dropna(subset="left_out")])
    return replace(
        cohort,
        index=cohort.index[~cohort.index["example_id"].isin(added["example_id"])],
        excluded=excluded[list(cohort.excluded)],
        reviewed=added,
    )


def _answered(results: Results, task: Task, targets: Targets, work: Location) -> pd.DataFrame:
    """An index of the inputs that each example was last answered on."""
    answers = results.answers()
    if answers.empty:
        raise UserError(f"{results.folder} has no answers. Run `clinray review import` first.")
    if foreign := set(answers["target"]) - set(targets.names):
        raise UserError(
            f"{results.folder} has answers for '{min(foreign)}', which this task does not predict."
        )
    key = ["example_id", "input_hash"]
    labels = answers.pivot(index=key, columns="target", values="answer")
    labels = labels.reindex(columns=list(targets.names)).astype("str").add_prefix(LABEL)
    queued = results.queued()
    places = queued.select([*key, "recipe"]).to_pandas().reset_index(names="place")
    places = places[places["recipe"] == task.recipe.fingerprint].drop_duplicates(key)
    rows = answers.drop_duplicates("example_id", keep="last")[[*key, "patient_id"]]
    rows = rows.join(labels, key).merge(places, "left", key).sort_values("example_id")
    if rows["place"].isna().all():
        raise UserError(
            f"The examples answered in {results.folder} were built with another unit, prediction "
            "time, population, mask or inputs. Use the task as it was, or leave out --reviewed."
        )
    rows = rows.reset_index(drop=True).assign(masked=False, left_out=pd.Series(dtype="str"))
    leave_out(rows, rows["place"].isna(), Step.ANSWER_OTHER_INPUTS)
    examples = finish(task.recipe, queued.take(rows["place"].fillna(0).to_numpy(np.int64)), rows)
    return rows.assign(**pa.table(stow(examples, work / "reviewed")).to_pandas())


def _splits(patients: pd.Series, cohort: Cohort, task: Task) -> pd.Series:
    """As in the cohort, or else as the table says of an unlabelled patient, or else by the hash."""
    hashed = hashed_splits(patients, task.splits)
    known = cohort.index.drop_duplicates("patient").set_index("patient")["split"]
    left = cohort.excluded
    named = left["split"].astype("str").str.lower().map(SPELLINGS).dropna() != "train"
    apart = patients_of(left)[named.index[named]]
    return patients.map(known).fillna(hashed.mask(patients.isin(apart), "test"))
