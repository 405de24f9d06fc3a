"""`ingest`: read a source once, so that later commands need not."""

from collections.abc import Mapping
from dataclasses import dataclass

from clinray.records.buckets import Records
from clinray.records.mimic import Mimic
from clinray.records.notes import NoteColumns, ingest_notes
from clinray.records.outputs import replacing
from clinray.records.schemas import SCHEMAS
from clinray.records.sources import list_files
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate


@dataclass(frozen=True)
class Ingested:
    records: Location
    source: str
    rows: dict[str, int]
    dropped: dict[str, int]


def ingest(
    source: PathLike, out: PathLike, *, columns: Mapping[str, str] | None = None
) -> Ingested:
    """Turn MIMIC-III, MIMIC-IV or a table of notes into records, which `data` also takes."""
    path, folder = locate(source), locate(out)
    if path == folder or Records.open(path):
        raise UserError(
            f"{path} holds the records. Give the export as the source, and another --out."
        )
    mimic = Mimic.recognise(path)
    wanted = None if mimic else NoteColumns.parse(columns or {}, "--column").all_of(path)
    with replacing(folder, "ingest") as staging:
        if mimic:
            records = mimic.ingest(SCHEMAS, staging)
        elif wanted:
            records, _ = ingest_notes(path, list_files(path), wanted, staging)
        records.save(staging)
    rows = {table: records.rows(table) for table in records.tables}
    return Ingested(folder, records.source, rows, records.dropped)
