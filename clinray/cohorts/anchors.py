"""Who has an example, and at what time. An anchor is one row: its ids, time and static fields."""

from dataclasses import dataclass
from datetime import datetime

import pandas as pd
import pyarrow as pa

from clinray.cohorts.recipe import Recipe
from clinray.cohorts.steps import Step, leave_out
from clinray.cohorts.words import has_word
from clinray.records.schemas import DISCHARGE_SUMMARY

AGE_BANDS = {0: "0-17", 18: "18-24", 25: "25-34", 35: "35-49", 50: "50-64", 65: "65+"}
YEAR = pd.Timedelta(days=365.2425)
# A summary from longer before discharge is an interim one.
EARLIEST_SUMMARY = pd.Timedelta(hours=48)
LONGEST_WAIT_FOR_SUMMARY = pd.Timedelta(days=7)


@dataclass(frozen=True)
class Scope:
    """What one bucket cannot tell about the whole source."""

    has_stays: bool
    has_notes: bool
    now: datetime | None


def find_anchors(recipe: Recipe, tables: dict[str, pa.Table], scope: Scope) -> pd.DataFrame:
    stays = _stays(tables)
    by_stay = scope.has_stays and recipe.settings.unit != "note"
    anchors = _from_stays(recipe, stays) if by_stay else _from_notes(recipe, tables["notes"], stays)
    anchors = anchors.assign(masked=True, waiting=False, left_out=pd.Series(dtype="str"))
    _leave_out_strangers(recipe, anchors, scope)

    first_orders = orders_of(recipe, tables["orders"]).groupby(recipe.label_key)["time"].min()
    first_order = _looked_up(first_orders, anchors[recipe.label_key])
    if by_stay:
        _set_prediction_times(recipe, anchors, first_order, tables["notes"], scope)
    leave_out(anchors, first_order <= anchors["prediction_time"], Step.ALREADY_ORDERED)
    leave_out(anchors, anchors["waiting"], Step.PENDING)
    return anchors


def orders_of(recipe: Recipe, orders: pa.Table) -> pd.DataFrame:
    """The orders of the drugs that are forecast."""
    return (
        orders.filter(has_word(orders["drug"], recipe.drugs)) if recipe.drugs else orders[:0]
    ).to_pandas()


def _looked_up(times: pd.Series, keys: pd.Series) -> pd.Series:
    return times.reindex(keys).set_axis(keys.index)


def _stays(tables: dict[str, pa.Table]) -> pd.DataFrame:
    patients = tables["patients"].to_pandas().drop_duplicates("patient_id")
    stays = tables["stays"].to_pandas().merge(patients, "left", "patient_id")
    # In seconds: MIMIC-III's 300-year-olds overflow finer units.
    lived = stays["admitted"].astype("datetime64[s]") - stays.pop("born").astype("datetime64[s]")
    years = (lived.dt.total_seconds() / YEAR.total_seconds()).clip(lower=0)
    bands = pd.cut(years, [*AGE_BANDS, float("inf")], right=False, labels=list(AGE_BANDS.values()))
    return stays.assign(years=years // 1, age=bands.astype("str"))


def _from_notes(recipe: Recipe, table: pa.Table, stays: pd.DataFrame) -> pd.DataFrame:
    """One a note or, in a bare table, one for each group of notes, as of its last."""
    notes = table.drop_columns("text").to_pandas()
    anchors = notes.assign(example_id=notes[recipe.key], prediction_time=notes["time"])
    if recipe.settings.unit != "note":
        in_order = anchors.sort_values("time", na_position="first")
        anchors = in_order.drop_duplicates("example_id", keep="last").assign(note_type=None)
    known = stays.drop(columns="patient_id").drop_duplicates("admission_id")
    return anchors.merge(known, "left", "admission_id")


def _from_stays(recipe: Recipe, stays: pd.DataFrame) -> pd.DataFrame:
    if recipe.settings.unit == "patient":
        # A forecast starts at the first stay, and an abstraction ends at the last that is over.
        if recipe.moment.at == "admission":
            stays = stays.sort_values(["admitted", "admission_id"], ascending=False)
        else:
            stays = stays.sort_values(["discharged", "admission_id"], na_position="first")
        stays = stays.drop_duplicates("patient_id", keep="last")
    return stays.assign(example_id=stays[recipe.key], note_type=None).reset_index(drop=True)


def _leave_out_strangers(recipe: Recipe, anchors: pd.DataFrame, scope: Scope) -> None:
    """A bare table knows no ages and no types of admission, so those leave nobody out of it."""
    population = recipe.settings.population
    if recipe.note_types:
        leave_out(anchors, _is_other(anchors["note_type"], recipe.note_types), Step.NOTE_TYPE)
    if scope.has_stays and (population.min_age, population.max_age) != (None, None):
        oldest = float("inf") if population.max_age is None else population.max_age
        leave_out(anchors, ~anchors["years"].between(population.min_age or 0, oldest), Step.AGE)
    if types := [name.strip().upper() for name in population.admission_types]:
        leave_out(anchors, _is_other(anchors["admission_type"], types), Step.ADMISSION_TYPE)


def _is_other(values: pd.Series, allowed: list[str]) -> pd.Series:
    return values.notna() & ~values.isin(allowed)


def _set_prediction_times(
    recipe: Recipe, anchors: pd.DataFrame, first_order: pd.Series, notes: pa.Table, scope: Scope
) -> None:
    """Also sets `waiting`, where that time has not come."""
    time, now = anchors["discharged"], pd.Timestamp(scope.now)
    waiting = time.isna()
    if recipe.moment.at == "admission":
        time = anchors["admitted"] + pd.Timedelta(hours=recipe.moment.hours).as_unit("us")
        waiting &= time > now
        leave_out(anchors, anchors["discharged"] <= time, Step.ENDED)
    elif recipe.moment.at == "first_order":
        anchors["masked"] = first_order.notna()
        time = (first_order - pd.Timedelta(seconds=1)).fillna(time)
    elif scope.has_notes and "notes" in recipe.inputs:
        summary = _summary_times(anchors, notes)
        waiting |= summary.isna() & (time > now - LONGEST_WAIT_FOR_SUMMARY)
        time = time.mask(summary > time, summary)
    anchors["prediction_time"], anchors["waiting"] = time.astype("datetime64[us]"), waiting


def _summary_times(anchors: pd.DataFrame, notes: pa.Table) -> pd.Series:
    """When each stay's summary arrived. A later addendum does not move it."""
    summaries = notes.select(["admission_id", "time", "note_type"]).to_pandas()
    summaries = summaries[summaries["note_type"] == DISCHARGE_SUMMARY]
    both = summaries.merge(anchors[["admission_id", "discharged"]], on="admission_id")
    final = both[
        (both["time"] - both["discharged"]).between(-EARLIEST_SUMMARY, LONGEST_WAIT_FOR_SUMMARY)
    ]
    return _looked_up(final.groupby("admission_id")["time"].min(), anchors["admission_id"])
