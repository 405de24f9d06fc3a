"""The scores of the held-out cases, which the bundle keeps so that thresholds can be searched and
reported again without the notes. They carry no id."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class HeldOut:
    """`raw` has the uncalibrated probabilities of the `model` and, if it is another, the
    `baseline`."""

    splits: np.ndarray
    patients: np.ndarray
    labels: np.ndarray
    raw: dict[str, np.ndarray]

    def take(self, rows: np.ndarray) -> Self:
        """These rows, with their patients numbered afresh."""
        raw = {name: probabilities[rows] for name, probabilities in self.raw.items()}
        patients = pd.factorize(self.patients[rows])[0]
        return type(self)(self.splits[rows], patients, self.labels[rows], raw)

    def split(self, name: str) -> Self:
        return self.take(self.splits == name)

    def save(self, file: Path) -> None:
        # In order of score, as the order of the ids could link a row to its patient.
        rows = self.take(np.argsort(self.raw["model"][:, 0]))
        columns = {"split": rows.splits, "patient": rows.patients, "label": rows.labels}
        pq.write_table(pa.table(columns | {name: list(p) for name, p in rows.raw.items()}), file)

    @classmethod
    def load(cls, file: Path) -> Self:
        table = pq.ParquetFile(file).read()
        columns = {name: table[name].to_numpy() for name in table.column_names}
        splits, patients, labels = (columns.pop(name) for name in ("split", "patient", "label"))
        return cls(splits, patients, labels, {name: np.stack(p) for name, p in columns.items()})
