"""Not reading again the files of a growing folder that an earlier night has read.

The ledger says which examples each file's notes made. It is a cache: whether those are done is
still asked of the predictions.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.pipelines.reading import Reading
from clinray.records.opening import Source
from clinray.records.sources import Files
from clinray.runtime.files import Location, open_parquet

FACTS = ["example_id", "input_hash", "left_out", "prediction_time"]
LEDGER = pa.schema(
    [
        ("file", pa.dictionary(pa.int32(), pa.large_string())),
        *((name, pa.large_string()) for name in ["note_id", *FACTS[:-1]]),
        ("prediction_time", pa.timestamp("us")),
    ]
)


def read_what_changed(
    reading: Reading, files: Files, ledger: Location, is_due: Callable[[pd.DataFrame], np.ndarray]
) -> tuple[pd.DataFrame, pd.DataFrame, pa.Table | None]:
    """The index of the examples that were read, the FACTS of the others, and the new ledger if it
    has changed."""
    stamps = {str(path): f"{path} {found.stamp}" for path, found in files.items()}
    listed = _load(ledger, reading.fingerprint)
    there = listed["file"].isin(stamps.values())
    kept, gone = listed[there], listed[~there]
    unread = set(kept["file"].unique())
    touched = is_due(kept) | _among(kept["example_id"], gone["example_id"])

    # A new note can belong to an example that older files began, or repeat an id in them.
    source, needed = None, set(kept["file"][touched].unique())
    while source is None or needed:
        unread -= needed
        source = reading.open({p: f for p, f in files.items() if stamps[str(p)] not in unread})
        notes = _notes(source, reading.recipe.key, stamps)
        fresh = notes[~notes["file"].isin(kept["file"].unique())]
        touched |= _among(kept["example_id"], fresh["example_id"])
        touched |= _among(kept["note_id"], fresh["note_id"])
        needed = unread & set(kept["file"][touched].unique())

    index, kept = reading.index(source), kept[~touched]
    # A file read for one example's sake may hold only a part of another.
    partial = kept["example_id"][~kept["file"].isin(unread)]
    index = index[~_among(index["example_id"], partial)]
    whole = None
    if len(index) or len(gone):
        tables = [_table(rows) for rows in (kept, notes.merge(index[FACTS], on="example_id"))]
        whole = pa.concat_tables(tables).replace_schema_metadata({"of": reading.fingerprint})
    by_note = reading.recipe.key == "note_id"
    return index, (kept if by_note else kept.drop_duplicates("example_id"))[FACTS], whole


def _load(ledger: Location, fingerprint: str) -> pd.DataFrame:
    with suppress(OSError, pa.ArrowException):
        file = open_parquet(ledger)
        if (file.schema_arrow.metadata or {}).get(b"of") == fingerprint.encode():
            return file.read().to_pandas()
    return LEDGER.empty_table().to_pandas()


def _notes(source: Source, key: str, stamps: dict[str, str]) -> pd.DataFrame:
    assert source.catalogue is not None
    notes = source.catalogue
    ids = notes[key].fillna(notes["note_id"])
    return notes[["note_id"]].assign(example_id=ids, file=notes["file"].map(stamps))


def _table(rows: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(rows.astype({"file": "category"}), LEDGER, preserve_index=False)


def _among(ids: pd.Series, others: pd.Series) -> np.ndarray:
    """pandas would turn `others` into Python objects first."""
    if ids.empty or others.empty:
        return np.zeros(len(ids), bool)
    arrays = (pa.array(column, pa.large_string()) for column in (ids, others))
    return np.array(pc.is_in(*arrays))
