"""Any source as records: MIMIC, a table of notes, or a folder that `ingest` wrote."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import pandas as pd

from clinray.records.buckets import Records
from clinray.records.columns import Wanted
from clinray.records.fhir import documents_among
from clinray.records.mimic import Mimic, files_of
from clinray.records.mimic_files import FILES
from clinray.records.notes import ingest_notes
from clinray.records.sources import Files, list_files
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, open_parquet, stat
from clinray.runtime.progress import log


@dataclass(frozen=True)
class Needs:
    """Tables of MIMIC, the required ones with what they are for, or columns of a table of notes."""

    required: dict[str, str]
    optional: tuple[str, ...]
    columns: Wanted

    @property
    def tables(self) -> set[str]:
        return {*self.required, *self.optional}


@dataclass(frozen=True)
class Source:
    folder: Location
    records: Records
    catalogue: pd.DataFrame | None = None  # of a table of notes

    def values(self, table: str, column: str) -> Iterator[str]:
        """Each part's distinct values."""
        for part in self.records.parts:
            if part.table == table:
                cells = open_parquet(self.folder / part.file).read([column])[column]
                yield from cells.unique().drop_null().to_pylist()


def open_source(path: Location, needs: Needs, work: Location, only: Files | None = None) -> Source:
    """What is not records yet is read, to its end, into `work`: all of it, or `only` these tables
    of notes."""
    work.mkdir(parents=True, exist_ok=True)  # so that a cluster's nodes can be asked for it
    if only is not None:
        return Source(work, *ingest_notes(path, only, needs.columns, work))
    records = Records.open(path)
    if records and records.source == "notes":
        missing = [part.file for part in records.parts if not (path / part.file).exists()]
        if missing:
            raise UserError(f"{path / missing[0]} is missing. Ingest again.")
        parts: Files = {path / part.file: stat(path / part.file) for part in records.parts}
        columns = replace(needs.columns, or_ours=True)
        return Source(work, *ingest_notes(path / "notes", parts, columns, work, again=True))
    if records is None:
        mimic = Mimic.recognise(path)
        if mimic is None:
            return open_source(path, needs, work, list_files(path))
        there = [spec.table for name, spec in FILES[mimic.version].items() if name in mimic.files]
        _require(path, mimic.version, there, needs)
        records = mimic.ingest(needs.tables, work)
        for what, count in records.dropped.items():
            log.info("Dropped %s %s.", f"{count:,}", what)
        return Source(work, records)
    _require(path, records.source, records.tables, needs)
    return Source(path, records)


def plain_tables(path: Location) -> Files | None:
    """The files of a folder of notes in which each file can be read without the others."""
    if not path.is_dir() or Records.open(path) or Mimic.recognise(path):
        return None
    files = list_files(path)
    return None if documents_among(files) else files


def _require(path: Location, version: str, tables: Collection[str], needs: Needs) -> None:
    for table, purpose in needs.required.items():
        if table not in tables:
            raise UserError(
                f"{path} has no {table}, which the task needs {purpose}. Add "
                f"{files_of(version, table)} to the export."
            )
