"""A ward as the files of MIMIC-III or MIMIC-IV, with their awkward habits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from clinray.records.schemas import DISCHARGE_SUMMARY
from clinray.records.synth import conditions as lore
from clinray.records.synth.hospital import Ward

Files = Iterator[tuple[str, pd.DataFrame]]

HIDDEN_NAME = {"mimic3": "[**Known lastname 123**]", "mimic4": "___"}
FIRST_SUBJECT, FIRST_STAY = 10_000_000, 20_000_000
ITEMS = {
    name: 50_000 + number
    for number, name in enumerate(
        [
            *(name for names in lore.ROUTINE_EVENTS.values() for name in names),
            *(condition.event for condition in lore.CONDITIONS.values()),
            lore.PAIN_EVENT,
            "Morphine Sulfate",
        ]
    )
}
CATEGORIES = {
    DISCHARGE_SUMMARY: "Discharge summary",
    "radiology": "Radiology",
    "nursing": "Nursing",
    "physician": "Physician ",
}
STAY_COLUMNS = ["admission_type", "admission_location", "insurance", "marital_status"]


def dictionaries(version: str) -> Files:
    items = pd.DataFrame({"itemid": ITEMS.values(), "label": ITEMS.keys()})
    for name in ("d_labitems", "d_items"):
        folder = "hosp" if name == "d_labitems" else "icu"
        yield (name if version == "mimic3" else f"{folder}/{name}"), items


def mimic3(ward: Ward) -> Files:
    stays, patients, notes = ward.stays, ward.patients, ward.notes
    # Anyone over 89 is born 300 years before their first admission.
    years = patients["age"].mask(patients["age"] > 89, 300)
    dob = patients["admitted"].astype("datetime64[s]") - (years * 365.25).astype(
        int
    ).to_numpy() * np.timedelta64(1, "D")
    yield "patients", _rows(patients, gender=patients["sex"], dob=dob.dt.normalize())
    yield "admissions", _admissions(stays, religion=stays["religion"], ethnicity=stays["ethnicity"])
    yield "diagnoses_icd", _diagnoses(ward.diagnoses, icd9_code=ward.diagnoses["icd9"])
    yield (
        "prescriptions",
        _rows(
            ward.orders,
            startdate=ward.orders["time"].dt.normalize(),
            drug=ward.orders["drug"],
            ndc="0",
        ),
    )
    yield "labevents", _labs(ward).drop(columns="storetime")
    inputs = _events(ward, "input", "charttime")
    yield "inputevents_cv", inputs[inputs["subject_id"] % 2 == 0]
    yield (
        "inputevents_mv",
        inputs[inputs["subject_id"] % 2 == 1].rename(columns={"charttime": "starttime"}),
    )
    yield "outputevents", _events(ward, "output", "charttime")
    yield "procedureevents_mv", _events(ward, "procedure", "starttime")
    summary = notes["type"] == DISCHARGE_SUMMARY
    yield "noteevents", _rows(
        notes,
        chartdate=notes["time"].dt.date,
        charttime=notes["time"].mask(summary),
        storetime=notes["stored"].mask(summary | (notes["type"] == "radiology")),
        category=notes["type"].map(CATEGORIES),
        description=np.where(summary, "Report", 'Seen 6"'),
        cgid=None,
        iserror=pd.Series("1", notes.index).where(notes["error"]),
        text=notes["text"],
    )  # fmt: skip


def mimic4(ward: Ward) -> Files:
    patients, codes = ward.patients, ward.diagnoses
    age = patients["age"].mask(patients["age"] > 89, 91).astype(int)
    yield (
        "hosp/patients",
        _rows(
            patients,
            gender=patients["sex"],
            anchor_age=age,
            anchor_year=patients["admitted"].dt.year,
        ),
    )
    yield "hosp/admissions", _admissions(ward.stays, race=ward.stays["ethnicity"])
    code = codes["icd9"].where(codes["icd_version"] == 9, codes["icd10"])
    # A database export pads codes to seven characters.
    code = code.where(codes["stay"] % 3 > 0, code.str.ljust(7))
    yield "hosp/diagnoses_icd", _diagnoses(codes, icd_code=code, icd_version=codes["icd_version"])
    yield (
        "hosp/prescriptions",
        _rows(ward.orders, starttime=ward.orders["time"], drug=ward.orders["drug"], ndc="0"),
    )
    yield "hosp/labevents", _labs(ward)
    yield "icu/inputevents", _events(ward, "input", "starttime")
    yield "icu/outputevents", _events(ward, "output", "charttime")
    yield "icu/procedureevents", _events(ward, "procedure", "starttime")
    summary = ward.notes["type"] == DISCHARGE_SUMMARY
    for name, kind, notes in (
        ("discharge", "DS", ward.notes[summary]),
        ("radiology", "RR", ward.notes[~summary]),
    ):
        sequence = notes.groupby("patient").cumcount() + 1
        rows = _rows(
            notes,
            note_type=kind,
            note_seq=sequence,
            charttime=notes["time"].dt.normalize() if kind == "DS" else notes["time"],
            storetime=notes["stored"],
            text=notes["text"],
        )
        rows.insert(
            0, "note_id", rows["subject_id"].astype(str) + f"-{kind}-" + sequence.astype(str)
        )
        yield f"note/{name}", rows


def _rows(rows: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    ids = {"subject_id": FIRST_SUBJECT + rows["patient"]}
    if "stay" in rows:
        ids["hadm_id"] = (FIRST_STAY + rows["stay"]).astype("Int64")
    if "outpatient" in rows:
        ids["hadm_id"] = ids["hadm_id"].mask(rows["outpatient"])
    return pd.DataFrame(ids | columns)


def _admissions(stays: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    times = {"admittime": stays["admitted"], "dischtime": stays["discharged"]}
    return _rows(stays, **times, **stays[STAY_COLUMNS], **columns)


def _diagnoses(codes: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    return _rows(codes, seq_num=codes.groupby("stay").cumcount() + 1, **columns)


def _events(ward: Ward, kind: str, charted: str) -> pd.DataFrame:
    events = ward.events[ward.events["kind"] == kind]
    events = events if kind == "lab" else events.drop(columns="outpatient")
    times = {charted: events["time"], "storetime": events["stored"]}
    return _rows(events, itemid=events["item"].map(ITEMS), **times)


def _labs(ward: Ward) -> pd.DataFrame:
    flag = pd.Series("abnormal", ward.events.index).where(ward.events["abnormal"])
    labs = _events(ward, "lab", "charttime")
    return labs.assign(value=np.where(labs.index % 9, "4.2", "___"), flag=flag.reindex(labs.index))
