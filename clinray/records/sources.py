"""The files of a source, which is one table or a folder of them."""

import os
from pathlib import Path
from urllib.parse import unquote

from clinray.records.outputs import MANIFEST, own_entries
from clinray.records.tables import DELIMITED, FORMATS, JSON_LINES, PARQUET, format_of
from clinray.runtime.errors import UserError
from clinray.runtime.progress import log

GZIP_RATIO = 4


def list_files(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise UserError(f"{source} does not exist. Check the path.")
    files = visible_files(source)
    # In a folder, a .txt is more likely a read-me than a table.
    formats = {*DELIMITED, *JSON_LINES, *PARQUET} - {".txt"}
    tables = [path for path in files if format_of(path) in formats]
    if not tables:
        raise UserError(f"{source} holds no table. A notes table is {FORMATS}.")
    if others := {format_of(path) for path in set(files) - set(tables)}:
        log.warning(
            "Passing over %d files in %s that are not tables (%s).",
            len(files) - len(tables),
            source,
            ", ".join(sorted(kind for kind in others if kind[1:].isalpha() and len(kind) < 6)),
        )
    return tables


def visible_files(source: Path) -> list[Path]:
    """All files under a folder, but for hidden ones and our own results."""
    files, visited = [], set()
    for folder, folders, names in os.walk(source, onerror=_raise, followlinks=True):
        if (real := Path(folder).resolve()) in visited:  # a link back to somewhere above
            folders.clear()
            continue
        visited.add(real)
        ours = own_entries(Path(folder)) if MANIFEST in names else set()
        folders[:], names = (
            sorted(n for n in listed if not n.startswith((".", "_", "~$")) and n not in ours)
            for listed in (folders, names)
        )
        files += [Path(folder, name) for name in names]
    return sorted(files)


def _raise(error: OSError) -> None:
    raise error


def text_bytes(path: Path) -> int:
    """Roughly how much text a file unpacks to."""
    packed = path.suffix.lower() == ".gz" or format_of(path) in PARQUET
    return path.stat().st_size * (GZIP_RATIO if packed else 1)


def partition_values(path: Path, source: Path) -> dict[str, str | None]:
    """Columns that Spark and pandas store as folder names, such as `split=train/`."""
    pairs = (part.split("=", 1) for part in path.relative_to(source).parent.parts if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
