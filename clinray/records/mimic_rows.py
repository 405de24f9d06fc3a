"""From a batch of one MIMIC file to a batch of records."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clinray.records.buckets import KEPT
from clinray.records.cells import trim
from clinray.records.mimic_files import MimicFile
from clinray.records.schemas import SCHEMAS, STAY_FIELDS, TEXT, TIME
from clinray.records.times import TimeReader, end_of_day, is_midnight
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location

Columns = dict[str, pa.Array]

NEEDED = {"events": ["time"], "notes": ["time"], "diagnoses": ["code"]}


@dataclass
class Converter:
    """Call it on each batch of `path`, in order. `items` has an `item` and its `name`."""

    path: Location
    spec: MimicFile
    items: pa.Table | None
    dropped: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.times = TimeReader(str(self.path))

    def __call__(self, batch: pa.Table) -> pa.Table:
        self.batch = batch
        schema = SCHEMAS[self.spec.table]
        ids = {
            name: self._whole(name)
            for name in ("patient_id", "admission_id")
            if name in schema.names
        }
        self._refuse(ids["patient_id"].is_null(), "no subject_id")
        records = pa.table({**ids, **getattr(self, f"_{self.spec.table}")()}).select(schema.names)
        faults = {"marked as an error": pc.equal(self._whole("error"), "1").fill_null(False)}
        for name in NEEDED.get(self.spec.table, []):
            faults[f"with no {name}"] = records[name].is_null()
        kept = np.ones(len(records), bool)
        for reason, faulty in faults.items():
            if (dropped := kept & faulty.to_numpy(zero_copy_only=False)).any():
                self.dropped[f"{self.spec.table} {reason}"] += int(dropped.sum())
                kept &= ~dropped
        return records.cast(schema).append_column(KEPT, pa.array(kept))

    def _patients(self) -> Columns:
        if "born" in self.spec.required:
            return {"sex": self._category("sex"), "born": self._time("born")}
        year = pc.subtract(*(self._whole(name).cast(pa.int64()) for name in ("year", "age")))
        return {"sex": self._category("sex"), "born": pc.strptime(year.cast(TEXT), "%Y", "us")}

    def _stays(self) -> Columns:
        times = {name: self._time(name) for name in ("admitted", "discharged")}
        self._refuse(times["admitted"].is_null(), "no admittime")
        self._refuse(self._whole("admission_id").is_null(), "no hadm_id")
        return times | {name: self._category(name) for name in STAY_FIELDS}

    def _notes(self) -> Columns:
        # MIMIC-IV writes a date alone as midnight; MIMIC-III leaves the time empty.
        timed = self._time("charted")
        charted = pc.coalesce(timed, self._time("dated"))
        stored = self._time("stored")
        if "dated" in self.spec.required:
            untimed = timed.is_null()
        else:
            untimed = pc.and_(stored.is_null(), is_midnight(charted))
        time = pc.max_element_wise(pc.if_else(untimed, end_of_day(charted), charted), stored)
        kinds = pc.utf8_lower(self._cells("type")).fill_null(self.spec.kind)
        ids = trim(self.batch["note_id"])
        self._refuse(ids.is_null(), "no id for the note")
        return {"note_id": ids, "time": time, "note_type": kinds, "text": self.batch["text"]}

    def _events(self) -> Columns:
        assert self.items is not None
        item = self._whole("item")
        name = pc.coalesce(self.items["name"].take(pc.index_in(item, self.items["item"])), item)
        prefix, space = pa.scalar(f"{self.spec.kind}:", TEXT), pa.scalar(" ", TEXT)
        flag = self._distinct("flag", lambda cells: pc.utf8_lower(trim(cells)))
        return {
            "time": pc.max_element_wise(self._time("charted"), self._time("stored")),
            "name": pc.binary_join_element_wise(prefix, name, flag, space, null_handling="skip"),
        }

    def _orders(self) -> Columns:
        names = [self._cells(name).fill_null("") for name in ("drug", "generic")]
        drug = pc.utf8_trim(pc.binary_join_element_wise(*names, pa.scalar(" | ", TEXT)), " |")
        return {"time": self._time("time"), "drug": drug}

    def _diagnoses(self) -> Columns:
        code = pc.replace_substring(self._category("code"), ".", "")
        version = self._whole("icd_version").fill_null("9")
        self._refuse(
            pc.invert(pc.is_in(version, pa.array(["9", "10"], TEXT))),
            "the icd_version is not 9 or 10",
        )
        self._refuse(
            pc.less(pc.utf8_length(code), 3),
            "the ICD code is too short, as if a spreadsheet had dropped its leading zeros",
        )
        return {"icd_version": version, "code": code}

    def _distinct(self, name: str, clean: Callable[[pa.Array], pa.Array]) -> pa.Array:
        """Clean each distinct value once."""
        if name not in self.batch.column_names or self.batch[name].null_count == len(self.batch):
            return pa.nulls(len(self.batch), TEXT)
        encoded = self.batch[name].combine_chunks().dictionary_encode()
        return clean(encoded.dictionary).take(encoded.indices)

    def _cells(self, name: str) -> pa.Array:
        return self._distinct(name, trim)

    def _category(self, name: str) -> pa.Array:
        return self._distinct(name, lambda cells: pc.utf8_upper(trim(cells)))

    def _whole(self, name: str) -> pa.Array:
        """A whole number, which pandas may have written as 12.0."""

        def clean(cells: pa.Array) -> pa.Array:
            cells = pc.replace_substring_regex(trim(cells), r"[.,]0$", "")
            return pc.if_else(
                pc.ascii_is_decimal(cells).fill_null(True), cells, pa.scalar("?", TEXT)
            )

        numbers = self._distinct(name, clean)
        spelt = self.spec.wanted.spelling(name)
        self._refuse(pc.equal(numbers, "?"), f"the {spelt} is not a plain whole number")
        return numbers

    def _time(self, name: str) -> pa.Array:
        if name not in self.batch.column_names:
            return pa.nulls(len(self.batch), TIME)
        return self.times(self.batch[name], self.batch["row"])

    def _refuse(self, faulty: pa.Array, cause: str) -> None:
        if pc.any(faulty).as_py():
            row = self.batch["row"].filter(faulty)[0]
            raise UserError(f"{self.path}, row {row}: {cause}. Use the file as it was downloaded.")
