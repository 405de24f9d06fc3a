"""The tables that every source becomes. A `time` is when the row could first be known."""

import pyarrow as pa

TEXT = pa.large_string()
TIME = pa.timestamp("us")
OF_A_STAY = [("patient_id", TEXT), ("admission_id", TEXT)]
STAY_FIELDS = (
    "admission_type",
    "admission_location",
    "ethnicity",
    "insurance",
    "marital_status",
    "religion",
)
DISCHARGE_SUMMARY = "discharge summary"

SCHEMAS = {
    "patients": pa.schema([("patient_id", TEXT), ("sex", TEXT), ("born", TIME)]),
    "stays": pa.schema(
        [*OF_A_STAY, ("admitted", TIME), ("discharged", TIME), *((f, TEXT) for f in STAY_FIELDS)]
    ),
    "notes": pa.schema(
        [("note_id", TEXT), *OF_A_STAY, ("time", TIME), ("note_type", TEXT), ("text", TEXT)]
    ),
    "events": pa.schema([*OF_A_STAY, ("time", TIME), ("name", TEXT)]),
    # An order with only a date has the start of that day, so that it counts as early as it may.
    "orders": pa.schema([*OF_A_STAY, ("time", TIME), ("drug", TEXT)]),
    "diagnoses": pa.schema([*OF_A_STAY, ("icd_version", pa.int8()), ("code", TEXT)]),
}
