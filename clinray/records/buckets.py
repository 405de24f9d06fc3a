"""Records on disk, bucketed by a hash of the patient, so that one task sees all of a patient."""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clinray.records.outputs import MANIFEST, read_manifest
from clinray.records.schemas import SCHEMAS
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, locate, open_parquet, publish, sink
from clinray.runtime.settings import Settings

FORMAT_VERSION = 1
BUCKET_BYTES = 32_000_000
MOST_BUCKETS = 200  # each is an open file
BUFFER_BYTES = 64_000_000
# A batch may say in this column which rows to write, which saves a copy of its text.
KEPT = "_kept"
BYTES_A_SECOND = 100_000_000  # to read a source and build its examples, roughly


class Part(Settings):
    table: str
    bucket: int
    file: str
    rows: int
    latest: datetime | None


class Records(Settings):
    """The manifest. Only the parts that it lists belong to the records."""

    format_version: int = FORMAT_VERSION
    job: str = "ingest"
    source: str  # mimic3, mimic4 or notes
    text_bytes: int
    tables: tuple[str, ...]  # those that the source had, even if empty
    dropped: dict[str, int] = {}
    parts: tuple[Part, ...]

    @classmethod
    def open(cls, folder: Location) -> Self | None:
        """The records in `folder`, if that is what it holds."""
        stored = read_manifest(folder, FORMAT_VERSION)
        if stored is None or stored.get("job") != "ingest":
            return None
        if "parts" not in stored:
            raise UserError(f"The ingest into {folder} did not finish. Run it again.")
        return cls.parse(stored, str(folder / MANIFEST))

    def save(self, folder: Location) -> None:
        publish(folder / MANIFEST, self.model_dump_json().encode())

    @property
    def seconds(self) -> float:
        return self.text_bytes / BYTES_A_SECOND

    @property
    def horizon(self) -> datetime | None:
        """The latest time on record. It stands for now, as exports are old or shifted in time."""
        return max((part.latest for part in self.parts if part.latest), default=None)

    def rows(self, table: str) -> int:
        return sum(part.rows for part in self.parts if part.table == table)

    def blocks(self, folder: Location, tables: Collection[str]) -> list[pa.Table]:
        """For each bucket, its parts of these tables. With no rows, there is one empty bucket."""
        buckets = defaultdict(list)
        for part in self.parts:
            if part.table in tables:
                buckets[part.bucket].append({"table": part.table, "file": str(folder / part.file)})
        return [pa.Table.from_pylist(p) for p in buckets.values() or [[{"table": "", "file": ""}]]]


def read_bucket(block: pa.Table) -> dict[str, pa.Table]:
    """Every table, empty where the bucket has no part of it."""
    pieces = {name: [schema.empty_table()] for name, schema in SCHEMAS.items()}
    for part in block.to_pylist():
        try:
            if name := part["table"]:
                pieces[name].append(open_parquet(locate(part["file"])).read(SCHEMAS[name].names))
        except (OSError, pa.ArrowInvalid):
            raise UserError(f"{part['file']} is missing or damaged. Ingest again.") from None
    return {name: pa.concat_tables(tables) for name, tables in pieces.items()}


def count_buckets(text_bytes: int) -> int:
    return int(np.clip(math.ceil(text_bytes / BUCKET_BYTES), 1, MOST_BUCKETS))


def write_buckets(
    batches: Iterable[pa.Table], table: str, folder: Location, count: int
) -> list[Part]:
    """A task that Ray retries writes new files, and only those that it returns are ever read."""
    (folder / table).mkdir(parents=True, exist_ok=True)
    files = [f"{table}/{bucket}-{uuid.uuid4().hex[:12]}.parquet" for bucket in range(count)]
    writers: dict[int, pq.ParquetWriter] = {}
    sizes = Counter[int]()
    times = []
    with ExitStack() as open_files:
        for bucket, rows in _by_bucket(batches, count):
            if bucket not in writers:
                writer = pq.ParquetWriter(
                    open_files.enter_context(sink(folder / files[bucket])),
                    rows.schema,
                    compression="snappy",
                    use_dictionary=[
                        n for n in rows.column_names if n not in ("text", "time", "note_id")
                    ],
                    write_statistics=False,
                )
                writers[bucket] = open_files.enter_context(writer)
            writers[bucket].write_table(rows)
            sizes[bucket] += len(rows)
            times.append(_latest(rows, table))
    latest = max(filter(None, times), default=None)
    return [
        Part(table=table, bucket=b, file=files[b], rows=n, latest=latest) for b, n in sizes.items()
    ]


def _by_bucket(batches: Iterable[pa.Table], count: int) -> Iterator[tuple[int, pa.Table]]:
    """Rows wait until each bucket's share is worth a write."""
    waiting: dict[int, list[pa.Table]] = defaultdict(list)
    size = 0
    for batch in chain(batches, [None]):
        if batch:
            rows = np.arange(len(batch))
            if KEPT in batch.column_names:
                rows, batch = rows[batch[KEPT].to_numpy()], batch.drop_columns(KEPT)
            buckets = _bucket_of(batch, count)[rows]
            in_order = batch.take(rows[np.argsort(buckets, kind="stable")])
            sizes = np.bincount(buckets)
            for bucket in np.flatnonzero(sizes).tolist():
                waiting[bucket].append(in_order.slice(sizes[:bucket].sum(), sizes[bucket]))
            size += batch.nbytes
        if batch is None or size > BUFFER_BYTES:
            yield from ((bucket, pa.concat_tables(held)) for bucket, held in waiting.items())
            waiting, size = defaultdict(list), 0


def _bucket_of(rows: pa.Table, count: int) -> np.ndarray:
    keys = [rows[k] for k in ("patient_id", "admission_id", "note_id") if k in rows.column_names]
    owners = pc.coalesce(*keys, "") if keys[0].null_count else keys[0]
    owners = owners.combine_chunks().dictionary_encode()
    hashes = pd.util.hash_array(owners.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return (hashes % count).astype(np.uint8)[owners.indices.to_numpy()]


def _latest(rows: pa.Table, table: str) -> datetime | None:
    # Not orders, which may be written for the future, nor notes, whose dates are rounded up.
    columns = {"stays": ["admitted", "discharged"], "events": ["time"]}.get(table, [])
    return max(filter(None, (pc.max(rows[name]).as_py() for name in columns)), default=None)
