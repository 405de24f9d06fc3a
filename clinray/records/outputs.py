"""An output folder: Parquet parts that readers can open at any moment."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from clinray.runtime.errors import UserError
from clinray.runtime.storage import exclusive, whole_or_nothing

FORMAT_VERSION = 1
MANIFEST = "clinray.json"
SECONDS_BETWEEN_PARTS = 10
TIMESTAMP = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Parts:
    """One table of an output folder."""

    folder: Path
    schema: pa.Schema

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.parquet"))

    def add(self, table: pa.Table) -> None:
        self.folder.mkdir(exist_ok=True)
        name = f"part-{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.parquet"
        self._write(table, self.folder / name)

    @contextmanager
    def adding(self) -> Iterator[Callable[[pa.Table], None]]:
        """Yields a function that takes rows. They are published every few seconds and at the
        end, even an abrupt one."""
        waiting: list[pa.Table] = []
        published = time.monotonic()

        def take(table: pa.Table) -> None:
            nonlocal waiting, published
            waiting.append(table)
            if time.monotonic() - published > SECONDS_BETWEEN_PARTS:
                # Emptied first: an interrupt may lose these rows, but cannot double them.
                due, waiting, published = waiting, [], time.monotonic()
                self.add(pa.concat_tables(due))

        try:
            yield take
        finally:
            if waiting:
                self.add(pa.concat_tables(waiting))
            elif not self.files():
                self.add(self.schema.empty_table())  # readers fail on a folder with no part

    def lookup(self, key: str, ids: pd.Series, columns: list[str]) -> pd.DataFrame:
        """The rows for these ids, in the order in which their parts are named."""
        parts = ds.dataset(list(map(str, self.files())), self.schema, format="parquet")
        try:
            return parts.to_table([key, *columns], _among(key, ids)).to_pandas()
        except pa.ArrowInvalid:
            raise UserError(
                f"{self.folder} holds a damaged part, or a file from elsewhere. Move it out; "
                "its rows will then be computed again."
            ) from None

    def remove(self, key: str, ids: pd.Series) -> None:
        """Rewrite the parts that hold these ids, without them."""
        for file in self.files() if len(ids) else []:
            if len(pq.read_table(file, columns=[key], filters=_among(key, ids))):
                self._write(pq.read_table(file, filters=~_among(key, ids)), file)

    def _write(self, table: pa.Table, file: Path) -> None:
        schema = self.schema.with_metadata({"clinray_format_version": str(FORMAT_VERSION)})
        with whole_or_nothing(file, staging=self.folder.parent) as draft:
            pq.write_table(table.select(schema.names).cast(schema), draft)


def _among(key: str, ids: pd.Series) -> ds.Expression:
    return ds.field(key).isin(pa.array(ids, pa.string()))


@contextmanager
def claim(folder: Path, owner: Mapping[str, object]) -> Iterator[None]:
    """Be the only run that writes to `folder`, which belongs to `owner` from its first run on.

    Only the process that holds the lock publishes, so a dead run's workers can add nothing.
    """
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder for the results.")
    folder.mkdir(parents=True, exist_ok=True)
    refusal = f"Another run is writing to {folder}. Wait for it to end, or use another folder."
    with exclusive(folder / ".lock", refusal):
        manifest = folder / MANIFEST
        if manifest.exists():
            _check_owner(manifest, owner)
        else:
            with whole_or_nothing(manifest) as draft:
                draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **owner}, indent=2))
        for draft in folder.glob(".*.draft"):
            draft.unlink()
        yield


def _check_owner(manifest: Path, owner: Mapping[str, object]) -> None:
    try:
        stored = json.loads(manifest.read_text())
        newer = stored["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{manifest} is damaged. Restore it, or use another folder.") from None
    if newer:
        raise UserError(f"{manifest.parent} was written by a newer clinray. Upgrade to use it.")
    for key, value in owner.items():
        if stored.get(key) != value:
            raise UserError(
                f"{manifest.parent} holds results with {key} {stored.get(key)!r}, and this run "
                f"has {key} {value!r}. Use another folder."
            )
