"""What goes into an example, and above all what does not."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clinray
from clinray.cohorts.anchors import Scope, find_anchors
from clinray.cohorts.inputs import finish, gather
from clinray.cohorts.words import Codes, has_word, without_words
from clinray.pipelines.labelled import read_cohort
from clinray.pipelines.reading import Reading
from clinray.records.schemas import SCHEMAS
from clinray.runtime.spool import fetch, places_of
from clinray.tasks.files import load_task

ADMITTED = datetime(2150, 3, 1, 10)
STAY = {"patient_id": "p", "admission_id": "a"}
TEXTS = st.sampled_from(["Well.", "Morphine given.", "In pain.", ""])
HOURS = st.integers(-5, 400)
ROWS = st.fixed_dictionaries(
    {
        "notes": st.lists(
            st.tuples(HOURS, st.sampled_from(["nursing", "discharge summary"]), TEXTS), max_size=5
        ),
        "events": st.lists(
            st.tuples(HOURS, st.sampled_from(["lab: Na", "input: Fentanyl"])), max_size=5
        ),
        "orders": st.lists(st.tuples(HOURS, st.sampled_from(["Senna", "Morphine"])), max_size=2),
    }
)


def at(hours):
    return None if hours is None else ADMITTED + timedelta(hours=hours)


def build(recipe, notes=(), events=(), orders=(), discharged=100, now=10_000, codes=()):
    """One stay's anchor and example. Times are in hours from its admission."""
    rows = {
        "patients": [{"patient_id": "p", "sex": "F", "born": datetime(1850, 3, 1)}],
        "stays": [STAY | {"admitted": ADMITTED, "discharged": at(discharged)}],
        "notes": [
            STAY | {"note_id": text + kind, "time": at(h), "note_type": kind, "text": text}
            for h, kind, text in notes
        ],
        "events": [STAY | {"time": at(h), "name": name} for h, name in events],
        "orders": [STAY | {"time": at(h), "drug": drug} for h, drug in orders],
        "diagnoses": [STAY | {"icd_version": 9, "code": code} for code in codes],
    }
    tables = {name: pa.Table.from_pylist(rows[name], SCHEMAS[name]) for name in SCHEMAS}
    anchors = find_anchors(recipe, tables, Scope(True, True, at(now)))
    example = finish(recipe, gather(recipe, anchors, tables), anchors).to_pylist()[0]
    anchor = anchors.iloc[0].astype(object).where(anchors.iloc[0].notna(), None)
    return example | anchor[["prediction_time", "left_out", "input_hash"]].to_dict()


FORECAST, ABSTRACTION = (
    load_task(name).recipe for name in ("opioid-prescription", "opioid-use-disorder")
)


@pytest.mark.parametrize("unit", ["admission", "patient"])
@pytest.mark.parametrize("task", ["opioid-prescription", "opioid-use-disorder"])
@given(rows=ROWS, later=ROWS, discharged=st.integers(25, 300))
def test_nothing_after_the_prediction_time_changes_an_input(task, unit, rows, later, discharged):
    recipe = load_task(task, {"unit": unit}).recipe
    rows = rows | {"notes": [*rows["notes"], (103, "discharge summary", "Went home.")]}
    original = build(recipe, **rows)
    due = (original["prediction_time"] - ADMITTED) / timedelta(hours=1)
    changed = {
        table: [row for row in rows[table] if row[0] <= due]
        + [(due + 0.01 + abs(h), *rest) for h, *rest in later[table]]
        for table in rows
    }
    assert (
        build(recipe, **changed, codes=["30401"], discharged=discharged if recipe.drugs else 100)
        == original
    )


def test_a_forecast_sees_the_first_day_with_the_drugs_deleted():
    example = build(
        FORECAST,
        notes=[
            (24, "nursing", "Asked for MORPHINE, and ipratropium."),
            (2, "nursing", "Came in."),
            (25, "nursing", "Late."),
        ],
        events=[(3, "input: Fentanyl"), (1, "lab: Na"), (24.1, "lab: K")],
        orders=[(30, "Morphine"), (1, "Tiotropium")],
    )
    assert example["notes"] == ["Came in.", "Asked for, and ipratropium."]
    assert (example["events"], example["static"]) == (["lab: Na"], ["age: 65+", "sex: F"])
    assert (example["prediction_time"], example["left_out"]) == (at(24), None)


@pytest.mark.parametrize(
    ("recipe", "stay", "reason"),
    [
        (FORECAST, {"orders": [(24, "OxycoDONE (Immediate Release)")]}, "drug already ordered"),
        (FORECAST, {"discharged": 24}, "stay ended"),
        (FORECAST, {"discharged": None, "now": 23}, "prediction time not come"),
        (FORECAST, {"discharged": None, "now": 24}, None),
        (ABSTRACTION, {"discharged": None}, "prediction time not come"),
        (
            ABSTRACTION,
            {"now": 120, "notes": [(5, "discharge summary", "Interim.")]},
            "prediction time not",
        ),
        (ABSTRACTION, {"now": 120, "notes": [(110, "discharge summary", "Final.")]}, None),
        (ABSTRACTION, {"now": 500}, None),
        (load_task("dementia-type").recipe, {"notes": [(5, "nursing", "Well.")]}, "no input"),
        (
            load_task("opioid-use-disorder", {"population.max_age": 89}).recipe,
            {},
            "outside the ages",
        ),
    ],
)
def test_who_is_left_out(recipe, stay, reason):
    found = build(recipe, **stay)["left_out"]
    assert found is None if reason is None else found.startswith(reason)


def test_a_summary_is_not_awaited_longer_in_training_than_at_night():
    example = build(ABSTRACTION, notes=[(100 + 8 * 24, "discharge summary", "Very late.")])
    assert (example["prediction_time"], example["notes"]) == (at(100), [])


def test_a_note_counts_from_the_later_of_its_times_and_a_date_from_its_end(hospitals, tmp_path):
    records = clinray.ingest(hospitals["mimic3"], tmp_path / "records")
    raw = pd.read_csv(
        hospitals["mimic3"] / "NOTEEVENTS.csv.gz",
        dtype={"ROW_ID": str},
        parse_dates=["CHARTDATE", "CHARTTIME", "STORETIME"],
    ).set_index("ROW_ID")
    times = pd.read_parquet(records.records / "notes").set_index("note_id")["time"]
    assert records.dropped == {"notes marked as an error": raw["ISERROR"].count()}
    raw = raw[raw["ISERROR"].isna()]
    charted = raw["CHARTTIME"].fillna(raw["CHARTDATE"] + pd.Timedelta("23:59:59"))
    expected = pd.concat([charted, raw["STORETIME"]], axis=1).max(axis=1)
    assert times[expected.index].tolist() == expected.tolist()


@pytest.mark.parametrize("task", ["opioid-prescription", "liver-disorders", "opioid-use-disorder"])
def test_an_example_for_scoring_equals_the_one_for_training(hospitals, task, tmp_path):
    task = load_task(task)
    training = read_cohort(task, hospitals["mimic4"], tmp_path / "a").index
    scoring = Reading.of(task.recipe, hospitals["mimic4"], tmp_path / "b", task.columns).examples()
    scoring = scoring.set_index("example_id").loc[training["example_id"]]
    assert len(training) > 900 and scoring["left_out"].isna().all()
    assert fetch(places_of(scoring)).equals(fetch(places_of(training)))
    assert scoring["input_hash"].tolist() == training["input_hash"].tolist()
    assert training.groupby("patient_id")["split"].nunique().max() == 1


def test_words_match_whole():
    drugs = ["Ipratropium", "Opium Tincture", "ms-contin", "MS  Contin 15", "continuous", None]
    assert has_word(pa.array(drugs), ["opium", "MS Contin"]).tolist() == [
        False,
        True,
        True,
        True,
        False,
        False,
    ]
    note = pa.array(["Has Alzheimer's, vascular dementia and C++ (demented)."])
    masked = without_words(note, ["alzheimer*", "dement*", "vascular dementia", "C++"])
    assert masked.to_pylist() == ["Has, and ()."]
    note = pa.array(["A Alzheimer\u2019s, morphine2mg, morphine_sulfate, Lewy\xa0body apomorphine"])
    assert (
        without_words(note, ["alzheimer*", "morphine", "lewy body"])[0].as_py()
        == "A,,, apomorphine"
    )


def test_codes_match_by_version_prefix_and_range():
    codes = Codes(icd9=["304.00-304.03", "E8497", "042"], icd10="f11.2*")
    rows = [
        (9, "30402"),
        (9, "30404"),
        (9, "3040"),
        (10, "E8497"),
        (9, "E8497"),
        (10, "F1120"),
        (9, "0420"),
    ]
    table = pa.table(list(map(list, zip(*rows, strict=True))), ["icd_version", "code"])
    assert np.flatnonzero(codes.match(table)).tolist() == [0, 4, 5]
    with pytest.raises(ValueError, match="leading zeros"):
        Codes(icd9=["42"])
