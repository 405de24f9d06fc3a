"""The files of a source, which is one table or a folder of them."""

from pathlib import Path
from urllib.parse import unquote

from clinray.records.outputs import MANIFEST
from clinray.records.tables import DELIMITED, FORMATS, JSON_LINES, PARQUET, format_of
from clinray.runtime.errors import UserError
from clinray.runtime.progress import log

GZIP_RATIO = 4


def list_files(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise UserError(f"{source} does not exist. Check the path.")
    outputs = {manifest.parent for manifest in source.rglob(MANIFEST)}
    files = [
        path
        for path in sorted(source.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(source).parts)
        and outputs.isdisjoint(path.parents)
    ]
    # In a folder, a .txt is more likely a read-me than a table.
    formats = {*DELIMITED, *JSON_LINES, *PARQUET} - {".txt"}
    tables = [path for path in files if format_of(path) in formats]
    if not tables:
        raise UserError(f"{source} holds no table. A notes table is {FORMATS}.")
    if others := {format_of(path) or "no extension" for path in set(files) - set(tables)}:
        log.warning(
            "Passing over %d files in %s that are not tables (%s).",
            len(files) - len(tables),
            source,
            ", ".join(sorted(others)),
        )
    return tables


def text_bytes(path: Path) -> int:
    """Roughly how much text a file unpacks to."""
    packed = path.suffix.lower() == ".gz" or format_of(path) in PARQUET
    return path.stat().st_size * (GZIP_RATIO if packed else 1)


def partition_values(path: Path, source: Path) -> dict[str, str | None]:
    """Columns that Spark and pandas store as folder names, such as `split=train/`."""
    pairs = (part.split("=", 1) for part in path.relative_to(source).parent.parts if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
