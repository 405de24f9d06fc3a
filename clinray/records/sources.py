"""The files of a source, which is one table or a folder of them."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote

from clinray.records.outputs import MANIFEST, own_entries
from clinray.records.tables import DELIMITED, FORMATS, JSON_LINES, PARQUET, format_of
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, Stat, files_under, stat
from clinray.runtime.progress import log

GZIP_RATIO = 4
BESIDE_OMOP_NOTES = r"(person|visit_occurrence|observation_period|note_nlp)([-_]?\d|\.|$)"

Files = dict[Location, Stat]


def list_files(source: Location) -> Files:
    """The tables that may hold notes."""
    files = files_at(source)
    if source in files:
        return files
    # In a folder, a .txt is more likely a read-me than a table.
    formats = {*DELIMITED, *JSON_LINES, *PARQUET} - {".txt"}
    tables = {path: found for path, found in files.items() if format_of(path) in formats}
    if not tables:
        raise UserError(f"{source} holds no table. A notes table is {FORMATS}.")
    if others := {format_of(path) for path in files.keys() - tables}:
        log.warning(
            "Passing over %d files in %s that are not tables (%s).",
            len(files) - len(tables),
            source,
            ", ".join(sorted(kind for kind in others if kind[1:].isalpha() and len(kind) < 6)),
        )
    return _omop_notes(tables, source) or tables


def _omop_notes(tables: Files, source: Location) -> Files:
    """Of an OMOP export, the table `note`: files or folders whose names start so."""

    def named(pattern: str) -> Files:
        return {
            path: found
            for path, found in tables.items()
            if any(re.match(pattern, part, re.IGNORECASE) for part in _within(path, source).parts)
        }

    notes = named("note(?!_nlp)") if named(BESIDE_OMOP_NOTES) else {}
    if notes and len(notes) < len(tables):
        log.info("Reading OMOP's notes, and passing over %d other files.", len(tables) - len(notes))
    return notes


def files_at(source: Location) -> Files:
    """A file, or the visible files under a folder."""
    if source.is_dir():
        return visible_files(source)
    if not source.is_file():
        raise UserError(f"{source} does not exist. Check the path.")
    return {source: stat(source)}


def visible_files(source: Location) -> Files:
    """All files under a folder, but for hidden ones and our own results."""
    files = files_under(source, enter=lambda name: not name.startswith((".", "_", "~$")))
    ours = tuple(
        f"{name.removesuffix(MANIFEST)}{entry}/"
        for name in files
        if PurePosixPath(name).name == MANIFEST
        for entry in own_entries((source / name).parent)
    )
    return {source / name: f for name, f in files.items() if not f"{name}/".startswith(ours)}


def text_bytes(path: Location, found: Stat) -> int:
    """Roughly how much text a file unpacks to."""
    packed = path.suffix.lower() == ".gz" or format_of(path) in PARQUET
    return found.size * (GZIP_RATIO if packed else 1)


def partition_values(path: Location, source: Location) -> dict[str, str | None]:
    """Columns that Spark and pandas store as folder names, such as `split=train/`."""
    pairs = (part.split("=", 1) for part in _within(path, source).parent.parts if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _within(path: Location, source: Location) -> PurePosixPath:
    return PurePosixPath(str(path)).relative_to(str(source))
