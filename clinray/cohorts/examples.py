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
from clinray.records.notes import Records
from clinray.records.tables import LONGEST_CELL
from clinray.runtime.spool import stow
from clinray.runtime.stages import fan_out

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
        notes["note_id"],
        [[text] for text in texts],
        list(map(len, texts)),
        [_input_hash([text]) for text in texts],
        list(map(_fault, texts)),
    ]
    return pa.table(dict(zip(EXAMPLES.names, columns, strict=True))).cast(EXAMPLES)


def index_examples(records: Records, folder: Path) -> pd.DataFrame:
    """Build every bucket's examples into `folder`. Returns the catalogue, with the facts and the
    place of each."""
    blocks = [pa.table({"file": files}) for files in records.buckets]
    built = list(fan_out(partial(_build_bucket, folder), blocks, on_ray=records.on_ray))
    if not built:
        return records.catalogue.rename(columns={"note_id": "example_id"}).reindex(
            columns=[*records.catalogue.columns.drop("note_id"), *FACTS, "part", "offset"]
        )
    facts = pa.concat_tables(built).to_pandas()
    return records.catalogue.rename(columns={"note_id": "example_id"}).merge(facts, on="example_id")


def _build_bucket(folder: Path, block: pa.Table) -> pa.Table:
    notes = pa.concat_tables(pq.ParquetFile(file).read() for file in block["file"].to_pylist())
    examples = build_examples(notes)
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
