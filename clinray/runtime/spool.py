"""Working tables on shared storage. The driver holds only places: a part, and an offset in it."""

import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa


def stow(table: pa.Table, folder: Path) -> dict[str, pa.Array]:
    """Write one part, and return the place of each row."""
    folder.mkdir(parents=True, exist_ok=True)
    part = str(folder / f"{uuid.uuid4().hex}.arrow")
    with pa.ipc.new_file(part, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return {
        "part": pa.repeat(pa.scalar(part, pa.large_string()), len(table)),
        "offset": pa.arange(0, len(table)),
    }


def fetch(places: pa.Table) -> pa.Table:
    """The rows at these places, in this order. Parts are mapped, so only those rows are read."""
    offsets = places["offset"].to_numpy()
    codes, parts = pd.factorize(places["part"].to_numpy())
    pieces = [
        pa.ipc.open_file(pa.memory_map(part)).read_all().take(offsets[codes == code])
        for code, part in enumerate(parts)
    ]
    rows = pa.concat_tables(pieces)
    return rows if len(pieces) == 1 else rows.take(np.argsort(np.argsort(codes, kind="stable")))


def places_of(index: pd.DataFrame, *also: str) -> pa.Table:
    columns = index[["part", "offset", *also]]
    return pa.Table.from_pandas(columns, preserve_index=False).replace_schema_metadata()
