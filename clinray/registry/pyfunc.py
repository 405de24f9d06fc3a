"""The bundle as an MLflow model. Registered models name this module, so it must stay."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.examples import build_examples
from clinray.encoder.chunks import within_budget
from clinray.records.columns import Wanted
from clinray.records.notes import with_clean_ids
from clinray.records.tables import as_strings
from clinray.registry.bundle import Bundle

CHARACTERS_AT_ONCE = 4_000_000


class NotesModel:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.model = bundle.model()

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """One row for each note, in order. A note that `score` would reject has its reason in
        `rejected`, has no probabilities, and needs review."""
        frame = pd.DataFrame(model_input)
        frame = frame.set_axis(["text"] if list(frame) == [0] else map(str, frame), axis=1)
        notes = with_clean_ids(self._notes(frame))
        examples = build_examples(notes)
        is_sound = examples["rejected"].is_null().to_numpy()
        sound = np.flatnonzero(is_sound)
        raw = np.zeros((len(sound), len(self.bundle.classes.names)))
        dropped = np.zeros(len(examples), np.int64)
        for group in within_budget(examples["characters"].to_numpy()[sound], CHARACTERS_AT_ONCE):
            features = self.model.prepare(examples.take(sound[group]))
            raw[group] = self.model.predict(features)
            dropped[sound[group]] = features["tokens_dropped"]
        among_sound = pa.array(is_sound.cumsum() - 1, mask=~is_sound)
        answers = {name: c.take(among_sound) for name, c in self.bundle.answer(raw).items()}
        columns = {
            "example_id": examples["example_id"],
            "patient_id": notes["patient_id"],
            **answers,
            "needs_review": answers["needs_review"].fill_null(True),
            "tokens_dropped": dropped,
            "input_hash": examples["input_hash"],
            "rejected": examples["rejected"],
        }
        return pa.table(columns).to_pandas().set_axis(frame.index)

    def _notes(self, frame: pd.DataFrame) -> pa.Table:
        names = self.bundle.manifest.task.columns.model_dump()
        cure = "Pass a data frame with a column of notes."
        wanted = Wanted(("text",), ("note_id", "patient_id"), names, cure, or_ours=True)
        places = wanted.locate(list(frame), "The input")
        # Arrow would refuse a column of mixed types by quoting a value.
        used = frame.iloc[:, list(places.values())]
        used = used.astype(dict.fromkeys(used.columns[used.dtypes == "object"], "string"))
        return as_strings(pa.Table.from_pandas(used, preserve_index=False), wanted, "The input")


def _load_pyfunc(data_path: str) -> NotesModel:
    return NotesModel(Bundle.open(Path(data_path)))
