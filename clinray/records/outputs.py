"""An output folder: Parquet parts that readers can open at any moment."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from clinray.records.schemas import SCHEMAS
from clinray.runtime.errors import UserError
from clinray.runtime.storage import exclusive, whole_or_nothing

FORMAT_VERSION = 1
MANIFEST = "clinray.json"
RESULTS = {
    "score": ("predictions", "rejected"),
    "embed": ("embeddings", "rejected"),
    "cohort": ("examples", "excluded"),
    "ingest": tuple(SCHEMAS),
}
SECONDS_BETWEEN_PARTS = 10
TIMESTAMP = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Parts:
    """One table of an output folder."""

    folder: Path
    schema: pa.Schema

    def files(self) -> list[Path]:
        return sorted(self.folder.glob(f"part-{'[0-9]' * 9}.parquet"))

    def add(self, table: pa.Table) -> None:
        self.folder.mkdir(exist_ok=True)
        # Numbered, since a clock can step back and the order says which row is the latest.
        numbers = (int(file.stem.removeprefix("part-")) for file in self.files())
        self._write(table, self.folder / f"part-{max(numbers, default=0) + 1:09}.parquet")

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
            elif not self.files():
                self.add(self.schema.empty_table())  # readers fail on a folder with no part

    def is_latest(self, rows: pd.DataFrame, key: str, columns: list[str]) -> np.ndarray:
        """Whether the last stored row for each of `rows` has the same values in `columns`."""
        if rows.empty:
            return np.zeros(0, bool)
        parts = ds.dataset(list(map(str, self.files())), self.schema, format="parquet")
        try:
            stored = parts.to_table([key, *columns], _among(key, rows[key])).to_pandas()
        except (pa.ArrowInvalid, OSError):
            raise UserError(
                f"{self.folder} holds a damaged part. Restore it, or move it out to have its rows "
                "computed again."
            ) from None
        latest = stored.drop_duplicates(key, keep="last")
        asked = rows[[key, *columns]].astype("str")
        return asked.merge(latest.assign(same=True), how="left")["same"].notna().to_numpy()

    def remove(self, key: str, ids: pd.Series) -> None:
        """Rewrite the parts that hold these ids, without them."""
        for file in self.files() if len(ids) else []:
            part = ds.dataset(file)
            if part.count_rows(_among(key, ids)):
                self._write(part.to_table(filter=~_among(key, ids)), file)

    def _write(self, table: pa.Table, file: Path) -> None:
        with whole_or_nothing(file, staging=self.folder.parent) as draft:
            write_part(table.cast(self.schema), draft)


def write_part(table: pa.Table, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    metadata = {"clinray_format_version": str(FORMAT_VERSION)}
    pq.write_table(table.replace_schema_metadata(metadata), file)


def own_entries(folder: Path) -> set[str]:
    """The names in an output folder that clinray wrote as results."""
    try:
        return {MANIFEST, *RESULTS.get(json.loads((folder / MANIFEST).read_bytes())["job"], ())}
    except (ValueError, KeyError, TypeError):
        return {MANIFEST}


@contextmanager
def replacing(folder: Path, job: str, **owner: object) -> Iterator[Path]:
    """A place to write a job's whole result, which then replaces the one in `folder`."""
    if folder.is_dir() and not (folder / MANIFEST).exists() and any(folder.glob("[!.]*")):
        raise UserError(f"{folder} holds other files. Give a new or empty folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not folder.exists():
        folder.mkdir(mode=0o700)  # it will hold notes
    staging = folder / ".staging"
    with claim(folder, {"job": job, **owner}):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            for name in RESULTS.get(job, ()):
                shutil.rmtree(folder / name, ignore_errors=True)
            for file in sorted(staging.rglob("*"), key=lambda path: path.name == MANIFEST):
                if file.is_file():
                    (folder / file.relative_to(staging)).parent.mkdir(exist_ok=True)
                    file.replace(folder / file.relative_to(staging))
        finally:
            shutil.rmtree(staging, ignore_errors=True)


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
