"""The scores of the held-out cases, which the bundle keeps so that thresholds can be searched and
reported again without the notes. They carry no id."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.records.lists import unnest
from clinray.runtime.files import Location, open_parquet, parquet_bytes

SCORERS = ("model", "baseline", "reduced")


@dataclass(frozen=True)
class HeldOut:
    cases: pd.DataFrame  # split, patient, and the subgroups
    labels: np.ndarray  # (cases, targets)
    # (cases, targets, classes) before calibration, for each of SCORERS that there is.
    raw: dict[str, np.ndarray]

    def take(self, rows: np.ndarray) -> Self:
        """These rows, with their patients numbered afresh."""
        cases = self.cases.iloc[rows].reset_index(drop=True)
        cases = cases.assign(patient=pd.factorize(cases["patient"])[0])
        return type(self)(cases, self.labels[rows], {k: p[rows] for k, p in self.raw.items()})

    def without(self, scorer: str) -> Self:
        return replace(self, raw={name: p for name, p in self.raw.items() if name != scorer})

    def split(self, name: str) -> Self:
        return self.take(np.flatnonzero(self.cases["split"] == name))

    def save(self, file: Location) -> None:
        # In order of score, as the order of the ids could link a row to its patient.
        rows = self.take(np.argsort(self.raw["model"][:, 0, 0]))
        arrays = {"labels": rows.labels, **rows.raw}
        lists = {name: list(a.reshape(len(a), -1)) for name, a in arrays.items()}
        file.write_bytes(parquet_bytes(pa.table({**rows.cases, **lists})))

    @classmethod
    def load(cls, file: Location) -> Self:
        table = open_parquet(file).read()
        lists = [name for name in ("labels", *SCORERS) if name in table.column_names]
        flat = {name: unnest(table[name])[0].to_numpy() for name in lists}
        labels = flat.pop("labels").reshape(len(table), -1)
        raw = {name: values.reshape(*labels.shape, -1) for name, values in flat.items()}
        return cls(table.drop_columns(lists).to_pandas(), labels, raw)
