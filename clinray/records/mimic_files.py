"""The files of MIMIC-III and MIMIC-IV that we read, and which of their columns mean what."""

from dataclasses import dataclass, field

from clinray.records.columns import Wanted
from clinray.records.schemas import DISCHARGE_SUMMARY, STAY_FIELDS

OF_A_STAY = {"patient_id": "subject_id", "admission_id": "hadm_id"}


@dataclass(frozen=True)
class MimicFile:
    """`required` and `optional` map our names to the file's."""

    table: str
    required: dict[str, str]
    optional: dict[str, str] = field(default_factory=dict)
    kind: str = ""  # of event, or of note
    dictionary: str = ""  # the file that names its items

    @property
    def wanted(self) -> Wanted:
        cure = "Use the file as it was downloaded."
        return Wanted(
            tuple(self.required), tuple(self.optional), self.required | self.optional, cure
        )


def _events(kind: str, charted: str, dictionary: str = "d_items", **optional: str) -> MimicFile:
    required = {**OF_A_STAY, "item": "itemid", "charted": charted}
    return MimicFile("events", required, {"stored": "storetime", **optional}, kind, dictionary)


def _stays(ethnicity: str) -> MimicFile:
    return MimicFile(
        "stays",
        {**OF_A_STAY, "admitted": "admittime", "discharged": "dischtime"},
        {name: name for name in STAY_FIELDS} | {"ethnicity": ethnicity},
    )


def _notes(kind: str) -> MimicFile:
    required = {"note_id": "note_id", **OF_A_STAY, "charted": "charttime", "text": "text"}
    return MimicFile("notes", required, {"stored": "storetime"}, kind)


SHARED = {
    "labevents": _events("lab", "charttime", "d_labitems", flag="flag"),
    "outputevents": _events("output", "charttime", error="iserror"),
}
FILES = {
    "mimic3": {
        **SHARED,
        "admissions": _stays("ethnicity"),
        "patients": MimicFile(
            "patients", {"patient_id": "subject_id", "sex": "gender", "born": "dob"}
        ),
        "diagnoses_icd": MimicFile("diagnoses", {**OF_A_STAY, "code": "icd9_code"}),
        "prescriptions": MimicFile(
            "orders",
            {**OF_A_STAY, "time": "startdate", "drug": "drug"},
            {"generic": "drug_name_generic"},
        ),
        "noteevents": MimicFile(
            "notes",
            {
                "note_id": "row_id",
                **OF_A_STAY,
                "dated": "chartdate",
                "type": "category",
                "text": "text",
            },
            {"charted": "charttime", "stored": "storetime", "error": "iserror"},
        ),
        "inputevents_cv": _events("input", "charttime"),
        "inputevents_mv": _events("input", "starttime"),
        "procedureevents_mv": _events("procedure", "starttime"),
    },
    "mimic4": {
        **SHARED,
        "admissions": _stays("race"),
        "patients": MimicFile(
            "patients",
            {
                "patient_id": "subject_id",
                "sex": "gender",
                "age": "anchor_age",
                "year": "anchor_year",
            },
        ),
        "diagnoses_icd": MimicFile(
            "diagnoses", {**OF_A_STAY, "code": "icd_code", "icd_version": "icd_version"}
        ),
        "prescriptions": MimicFile("orders", {**OF_A_STAY, "time": "starttime", "drug": "drug"}),
        "discharge": _notes(DISCHARGE_SUMMARY),
        "radiology": _notes("radiology"),
        "inputevents": _events("input", "starttime"),
        "procedureevents": _events("procedure", "starttime"),
    },
}
DICTIONARIES = ("d_items", "d_labitems")
TITLES = {"mimic3": "MIMIC-III", "mimic4": "MIMIC-IV"}
