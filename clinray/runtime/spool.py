"""Working tables on shared storage. The driver holds only places: a part, and an offset in it."""

import uuid
from collections.abc import Iterator
from functools import cache, lru_cache
from tempfile import TemporaryFile

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.runtime.files import Location, sink
from clinray.runtime.s3 import S3Path


def stow(table: pa.Table, folder: Location) -> dict[str, pa.Array]:
    """Write one part, and return the place of each row."""
    part = folder / f"{uuid.uuid4().hex}.arrow"
    with sink(part) as stream, pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return {
        "part": pa.repeat(pa.scalar(str(part), pa.large_string()), len(table)),
        "offset": pa.arange(0, len(table)),
    }


def fetch(places: pa.Table, again: bool = False) -> pa.Table:
    """The rows at these places, in this order. Parts are mapped, so only those rows are read.

    `again` says that this process will come back to the same parts, as training does.
    """
    offsets = places["offset"].to_numpy()
    codes, parts = pd.factorize(places["part"].to_numpy())
    pieces = [_part(part, again).take(offsets[codes == code]) for code, part in enumerate(parts)]
    rows = pa.concat_tables(pieces)
    return rows if len(pieces) == 1 else rows.take(np.argsort(np.argsort(codes, kind="stable")))


def parts_of(places: pa.Table) -> Iterator[pa.Table]:
    """The whole of each part that these places name."""
    return map(_part, places["part"].unique().to_pylist())


def places_of(index: pd.DataFrame, *also: str) -> pa.Table:
    columns = index[["part", "offset", *also]]
    return pa.Table.from_pandas(columns, preserve_index=False).replace_schema_metadata()


def _part(part: str, again: bool = False) -> pa.Table:
    if not part.startswith("s3://"):
        return _mapped(part)
    return _kept(part) if again else _recent(part)


def _mapped(file: str) -> pa.Table:
    with pa.memory_map(file) as content:
        return pa.ipc.open_file(content).read_all()


def _downloaded(part: str) -> pa.Table:
    """The copy has no name, so the disk is freed however the process ends."""
    with TemporaryFile() as copy:
        S3Path.parse(part).download(copy)
        copy.flush()
        return _mapped(f"/dev/fd/{copy.fileno()}")


_kept, _recent = cache(_downloaded), lru_cache(maxsize=2)(_downloaded)
