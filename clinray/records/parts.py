"""One table of an output folder: numbered Parquet parts that readers can open at any moment."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.runtime.errors import UserError
from clinray.runtime.files import (
    Location,
    files_under,
    open_parquet,
    parquet_bytes,
    publish,
    side_by_side,
    sink,
)

FORMAT_VERSION = 1
PART = re.compile(r"part-(\d{9})\.parquet")
CACHE = ".cache"
SECONDS_BETWEEN_PARTS = 10
PARTS_BETWEEN_SUMMARIES = 32
IF_LOST = {"answers": "and import its queue again", "queued": "and train without its cases"}
TIMESTAMP = pa.timestamp("us", "UTC")


class Parts:
    """The parts are listed once. A writer then takes the next number only if nobody else has, so
    it cannot add to rows that it has not seen, even if it wrongly believes it holds the lock."""

    def __init__(
        self,
        folder: Location,
        schema: pa.Schema,
        check_lock: Callable[[], None] | None = None,
        private: bool = False,
    ) -> None:
        self.folder, self.schema, self.check_lock = folder, schema, check_lock
        self.private = private
        self.summaries: dict[tuple[str, ...], pa.Table] = {}

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {n: found.size for n, found in files_under(self.folder).items() if PART.fullmatch(n)}

    @property
    def last(self) -> str:
        return max(self.sizes, default="")

    def read(self, columns: Sequence[str] | None = None, after: str = "") -> pa.Table:
        """Every row, or those of the parts after this one, oldest first."""
        return self._read([n for n in self.sizes if n > after], columns or self.schema.names)

    def add(self, table: pa.Table) -> None:
        # Numbered, since a clock can step back and the order says which row is the latest.
        last = PART.fullmatch(self.last)
        try:
            self._write(table, f"part-{int(last[1]) + 1 if last else 1:09}.parquet")
        except FileExistsError:
            raise UserError(
                f"Another run has added to {self.folder}. This one stops; run it again."
            ) from None

    @contextmanager
    def adding(self) -> Iterator[Callable[[Mapping[str, Any]], None]]:
        """Yields a function that takes rows, as columns by name. They are published every few
        seconds and at the end, even an abrupt one."""
        waiting: list[pa.Table] = []
        published = time.monotonic()

        def take(columns: Mapping[str, Any]) -> None:
            nonlocal waiting, published
            waiting.append(
                pa.table({name: columns[name] for name in self.schema.names}).cast(self.schema)
            )
            if time.monotonic() - published > SECONDS_BETWEEN_PARTS:
                # Emptied first: an interrupt may lose these rows, but cannot double them.
                due, waiting, published = waiting, [], time.monotonic()
                self.add(pa.concat_tables(due))

        try:
            yield take
        finally:
            if waiting:
                self.add(pa.concat_tables(waiting))
        if not self.sizes:
            self.add(self.schema.empty_table())  # readers fail on a folder with no part

    def is_latest(self, rows: pd.DataFrame, key: str, columns: list[str]) -> np.ndarray:
        """Whether the last stored row for each of `rows` has the same values in `columns`."""
        if rows.empty:
            return np.zeros(0, bool)
        stored, asked = self._summary((key, *columns)), pa.array(rows[key], pa.string())
        if len(asked) < len(stored) // 2:
            stored = stored.filter(pc.is_in(stored[key], asked))
        backwards = np.arange(len(stored))[::-1]
        latest = pa.array(backwards).take(pc.index_in(asked, stored[key].take(backwards)))
        same = [pc.equal(stored[c].take(latest), pa.array(rows[c], pa.string())) for c in columns]
        return np.all([column.fill_null(False).to_numpy() for column in same], axis=0)

    def remove(self, key: str, ids: pd.Series) -> None:
        """Rewrite the parts that hold these ids, without them."""
        for name in list(self.sizes) if len(ids) else []:
            among = pc.is_in(self._read([name], [key])[key], pa.array(ids, pa.string()))
            if pc.any(among).as_py():
                self._write(self._read([name], self.schema.names).filter(pc.invert(among)), name)

    def _summary(self, columns: tuple[str, ...]) -> pa.Table:
        """These columns of every row. Years of nights make thousands of parts, so the older ones
        are read from one cached file, for as long as they stay what it was made from."""
        if columns not in self.summaries:
            file = self.folder.parent / CACHE / f"{'-'.join([self.folder.name, *columns])}.parquet"
            names, covered, pieces = list(self.sizes), 0, []
            with suppress(OSError, pa.ArrowException, KeyError, TypeError, ValueError):
                cached = open_parquet(file)
                count, digest = cached.schema_arrow.metadata[b"covers"].decode().split()
                if digest == self._digest(int(count)):
                    pieces, covered = [cached.read().replace_schema_metadata()], int(count)
            table = pa.concat_tables([*pieces, self._read(names[covered:], columns)])
            if len(names) - covered >= PARTS_BETWEEN_SUMMARIES:
                covers = {"covers": f"{len(names)} {self._digest(len(names))}"}
                publish(file, parquet_bytes(table.replace_schema_metadata(covers)))
            self.summaries[columns] = table
        return self.summaries[columns]

    def _digest(self, parts: int) -> str:
        return hashlib.sha256(repr(list(self.sizes.items())[:parts]).encode()).hexdigest()

    def _read(self, names: list[str], columns: Sequence[str]) -> pa.Table:
        schema = pa.schema(map(self.schema.field, columns))

        def read(name: str) -> pa.Table:
            try:
                return open_parquet(self.folder / name).read(columns).select(columns).cast(schema)
            except PermissionError:
                raise
            except (pa.ArrowInvalid, KeyError, OSError):
                otherwise = IF_LOST.get(self.folder.name, "to have its rows computed again")
                raise UserError(
                    f"{self.folder / name} is a damaged part. Restore it, or move it out "
                    f"{otherwise}."
                ) from None

        return pa.concat_tables([schema.empty_table(), *side_by_side(read, names)])

    def _write(self, table: pa.Table, name: str) -> None:
        assert self.check_lock, "only the holder of the lock writes"
        content = _part_bytes(table.cast(self.schema))
        self.check_lock()
        # Outside the table's folder, where Spark would take the draft for a part.
        draft = self.folder.parent / f".{self.folder.name}.draft"
        publish(
            self.folder / name,
            content,
            new=name not in self.sizes,
            private=self.private,
            draft=draft,
        )
        self.sizes[name] = len(content)
        self.summaries.clear()


def write_part(table: pa.Table, folder: Location, name: str) -> None:
    """For a result that is staged, and replaced as a whole."""
    with sink(folder / f"part-{name}.parquet") as stream:
        stream.write(_part_bytes(table))


def _part_bytes(table: pa.Table) -> bytes:
    metadata = {"clinray_format_version": str(FORMAT_VERSION)}
    return parquet_bytes(table.replace_schema_metadata(metadata))
