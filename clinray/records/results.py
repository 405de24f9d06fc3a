"""The tables of a folder that `score` writes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow as pa

from clinray.records.outputs import read_manifest
from clinray.records.parts import TIMESTAMP, Parts
from clinray.records.schemas import TEXT
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate

# What a person's answer holds for.
CASE = ["example_id", "target", "input_hash"]
# `prediction` is the model's: null unless the case was an audit.
ANSWERS = pa.schema(
    [
        *((name, pa.string()) for name in (*CASE, "patient_id", "answer", "prediction", "version")),
        ("answered_at", TIMESTAMP),
    ]
)
# The inputs of the cases sent out, for `train --reviewed`, and the settings that built them.
QUEUED = pa.schema(
    [
        *((name, pa.string()) for name in ("example_id", "input_hash", "recipe")),
        *((name, pa.large_list(TEXT)) for name in ("notes", "events", "static")),
    ]
)
REVIEW_LOCK = ".review.lock"  # of those two tables, so that a night's run holds nobody up


def rejects_schema(key: str) -> pa.Schema:
    texts = [(name, pa.string()) for name in (key, "reason", "input_hash")]
    return pa.schema([*texts, ("rejected_at", TIMESTAMP)])


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def decision_fields(classes: Sequence[str]) -> list[pa.Field]:
    return [
        pa.field("target", pa.string()),
        pa.field("prediction", pa.string()),
        pa.field("needs_review", pa.bool_()),
        *(pa.field(name, pa.float64()) for name in probability_columns(classes)),
    ]


def predictions_schema(classes: Sequence[str]) -> pa.Schema:
    return pa.schema(
        [
            ("example_id", pa.string()),
            ("patient_id", pa.string()),
            *decision_fields(classes),
            ("tokens_dropped", pa.int64()),
            ("input_hash", pa.string()),
            ("model", pa.string()),
            ("version", pa.string()),
            ("scored_at", TIMESTAMP),
        ]
    )


@dataclass(frozen=True)
class Results:
    """For reading, which takes no lock."""

    folder: Location
    model: str
    classes: tuple[str, ...]

    @classmethod
    def open(cls, path: PathLike) -> Self:
        folder = locate(path)
        stored = read_manifest(folder) or {}
        if stored.get("job") != "score":
            raise UserError(f"{folder} holds no predictions. Give the --out of `clinray score`.")
        return cls(folder, stored["model"], tuple(stored["classes"]))

    def predictions(self) -> pd.DataFrame:
        parts = Parts(self.folder / "predictions", predictions_schema(self.classes))
        return parts.read().to_pandas()

    def answers(self, every: bool = False) -> pd.DataFrame:
        """The last for each case, or `every` one that was given, oldest first."""
        answers = Parts(self.folder / "answers", ANSWERS).read().to_pandas()
        return answers if every else answers.drop_duplicates(CASE, keep="last")

    def latest(self) -> pd.DataFrame:
        """Each example's last row for each target, with the `answer` to it if there is one."""
        rows = self.predictions().drop_duplicates(["example_id", "target"], keep="last")
        return rows.merge(self.answers()[[*CASE, "answer", "answered_at"]], "left", CASE)

    def rejected(self) -> pd.DataFrame:
        """Each example's last rejection."""
        rows = Parts(self.folder / "rejected", rejects_schema("example_id")).read().to_pandas()
        return rows.drop_duplicates("example_id", keep="last").set_index("example_id")

    def queued(self) -> pa.Table:
        return Parts(self.folder / "queued", QUEUED).read()

    def reference(self, version: str) -> str:
        """Where to find the model that scored with this version."""
        outside = self.folder / "models" / version
        known = outside.is_file()
        return outside.read_bytes().decode() if known else f"models:/{self.model}/{version}"
