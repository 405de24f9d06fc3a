"""What a model may see of one note. Training and scoring share this code; it gets no label."""

import hashlib
import re
import unicodedata
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from clinray.records.cells import BLANKS
from clinray.records.columns import Wanted
from clinray.records.notes import NOTES, ingest_notes
from clinray.records.tables import LONGEST_CELL
from clinray.runtime.spool import stow
from clinray.runtime.stages import fan_out
from clinray.runtime.storage import PathLike, local_path

EXAMPLES = pa.schema(
    [
        ("example_id", pa.string()),
        ("notes", pa.large_list(pa.large_string())),
        ("characters", pa.int64()),
        ("input_hash", pa.string()),
        ("rejected", pa.string()),  # why it cannot be scored
    ]
)
FACTS = [name for name in EXAMPLES.names if name != "notes"]
LETTER_OR_DIGIT = re.compile(r"[^\W_]")


def prepare_text(text: str | None) -> str:
    """Undo what differs between two saves of one note."""
    text = (text or "").replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")
    return unicodedata.normalize("NFC", text).strip()


def build_examples(notes: pa.Table) -> pa.Table:
    texts = list(map(prepare_text, notes["text"].to_pylist()))
    columns = [
        notes["note_id"].cast(pa.string()),
        [[text] for text in texts],
        list(map(len, texts)),
        [_input_hash([text]) for text in texts],
        list(map(_fault, texts)),
    ]
    return pa.table(dict(zip(EXAMPLES.names, columns, strict=True)), EXAMPLES)


def read_examples(source: PathLike, wanted: Wanted, work: Path) -> pd.DataFrame:
    """Build the examples of `source` under `work`. Returns their index: the catalogue's columns,
    each example's facts, and its place."""
    records = ingest_notes(local_path(source), wanted, work / "records")
    # With no notes there is still one block, so that the index has its columns.
    blocks = [pa.table({"file": files}) for files in records.buckets or [[]]]
    on_ray = records.on_ray and bool(records.buckets)
    built = fan_out(partial(_build_bucket, work / "examples"), blocks, on_ray=on_ray)
    catalogue = records.catalogue.rename(columns={"note_id": "example_id"})
    return catalogue.merge(pa.concat_tables(built).to_pandas(), on="example_id")


def _build_bucket(folder: Path, block: pa.Table) -> pa.Table:
    parts = [pq.ParquetFile(file).read() for file in block["file"].to_pylist()]
    examples = build_examples(pa.concat_tables([NOTES.empty_table(), *parts]))
    places = stow(examples.select(["example_id", "notes"]), folder)
    return pa.table({**{name: examples[name] for name in FACTS}, **places})


def _input_hash(notes: list[str]) -> str:
    # Stored predictions are matched by this hash: a change here would score everything again.
    return hashlib.sha256("\0".join(notes).encode()).hexdigest()[:32]


def _fault(text: str) -> str | None:
    if len(text) > LONGEST_CELL:
        return f"note over {LONGEST_CELL:,} characters"
    blank = len(text) < 5 and text.lower() in BLANKS
    return "empty note" if blank or not LETTER_OR_DIGIT.search(text) else None
