"""Files on a disk or on S3, and the few operations that differ between the two."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from clinray.runtime.errors import UserError
from clinray.runtime.s3 import S3Path

PathLike = str | os.PathLike[str] | S3Path
Location = Path | S3Path
T = TypeVar("T")

REQUESTS_AT_ONCE = 16
COARSEST_TICK = 2  # seconds


@dataclass(frozen=True)
class Stat:
    size: int
    changed: float  # seconds since 1970
    stamp: str  # differs whenever the content may


def in_job() -> bool:
    """Whether Ray's Jobs API started this process, in a folder that will not outlast it."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def locate(path: PathLike) -> Location:
    """A local path is made absolute, since Ray's workers may have another current directory."""
    scheme, is_url, _ = str(path).partition("://")
    if is_url and scheme.lower() in ("s3", "s3a"):
        return S3Path.parse(str(path))
    if is_url:
        raise UserError(f"{scheme}:// paths are not supported. Use a folder, or s3://.")
    local = Path(str(path)).expanduser()
    if in_job() and not local.is_absolute():
        raise UserError(
            f"'{path}' would be in the job's temporary folder. Give an s3:// or an absolute path."
        )
    return local.absolute()


def one_or_many(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str) or not isinstance(paths, Sequence) else list(paths)


def stat(file: Location) -> Stat:
    if isinstance(file, S3Path):
        head = file.request("head_object")
        return Stat(head["ContentLength"], head["LastModified"].timestamp(), head["ETag"])
    found = file.stat()
    stamp = f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
    # It could change again within the same tick of the disk's clock.
    young = time.time() - found.st_ctime < COARSEST_TICK
    return Stat(found.st_size, found.st_mtime, uuid.uuid4().hex if young else stamp)


def files_under(folder: Location, enter: Callable[[str], bool] = bool) -> dict[str, Stat]:
    """Every file by its relative path, in order, but for those with a name on the way that does
    not pass `enter`."""
    if isinstance(folder, S3Path):
        listed = {}
        for entry in folder.objects():
            name = entry["Key"].removeprefix(f"{folder.key}/" if folder.key else "")
            if not name or name.endswith("/") or not all(map(enter, filter(None, name.split("/")))):
                continue
            if (folder / name).key != entry["Key"]:
                raise UserError(f"{folder}/{name} has a step that is empty or dots. Rename it.")
            listed[name] = Stat(entry["Size"], entry["LastModified"].timestamp(), entry["ETag"])
        return dict(sorted(listed.items()))
    found, visited = {}, set()
    for here, folders, names in os.walk(folder, onerror=_unless_gone, followlinks=True):
        if (real := Path(here).resolve()) in visited:  # a link back to somewhere above
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(enter, folders))
        for file in (Path(here, name) for name in names if enter(name)):
            try:
                found[file.relative_to(folder).as_posix()] = stat(file)
            except FileNotFoundError:
                if file.is_symlink():
                    raise UserError(f"{file} is a link to nothing. Mend or remove it.") from None
    return dict(sorted(found.items()))


def checksum(file: Location) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def checksums_of(folder: Location) -> dict[str, str]:
    """Of all but the hidden files."""
    return {name: checksum(folder / name) for name in files_under(folder, lambda n: n[:1] != ".")}


def open_parquet(file: Location) -> pq.ParquetFile:
    return pq.ParquetFile(file if isinstance(file, Path) else file.open())


def parquet_bytes(table: pa.Table) -> bytes:
    content = pa.BufferOutputStream()
    # With a larger dictionary, Parquet spends most of its time finding that vectors do not repeat.
    pq.write_table(table, content, dictionary_pagesize_limit=2**16)
    return content.getvalue().to_pybytes()


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def publish(
    file: Location,
    content: bytes,
    *,
    new: bool = False,
    private: bool = False,
    draft: Location | None = None,
) -> None:
    """Write a file whole or not at all. With `new`, another file there is a FileExistsError; on a
    disk, that takes a lock to be sure of. Only its owner can read a `private` one."""
    if isinstance(file, S3Path):
        try:
            file.put_if(content, None) if new else file.write_bytes(content)
        except FileExistsError:
            if file.read_bytes() != content:  # or else it was our own request, sent twice
                raise
        return
    if new and file.exists():
        raise FileExistsError(file)
    draft = Path(str(draft or file.parent / f".{uuid.uuid4().hex}.draft"))
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.touch(0o600 if private else 0o666)
        with draft.open("wb") as written:
            written.write(content)
            written.flush()
            os.fsync(written.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def sink(file: Location) -> Iterator[IO[bytes]]:
    """A stream into a new file. What waits for S3 has no name, so a kill leaves no notes behind."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile() if isinstance(file, S3Path) else file.open("wb") as stream:
        yield stream
        if isinstance(file, S3Path):
            stream.seek(0)
            file.upload(stream)


@contextmanager
def on_disk(path: Location) -> Iterator[Path]:
    """A file or a folder, for a library that reads only from a disk."""
    if isinstance(path, Path):
        yield path
        return
    with TemporaryDirectory() as folder:
        local = Path(folder, path.name)
        (copy_file if path.is_file() else copy_tree)(path, local)
        yield local


@contextmanager
def written_on_disk(folder: Location) -> Iterator[Path]:
    """A folder to fill, for a library that writes only to a disk."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        return
    with TemporaryDirectory() as local:
        yield Path(local)
        copy_tree(Path(local), folder)


def copy_file(file: Location, to: Location) -> None:
    with sink(to) as stream:
        if isinstance(file, S3Path):
            file.download(stream)
        else:
            with file.open("rb") as content:
                shutil.copyfileobj(content, stream)


def copy_tree(folder: Location, to: Location) -> None:
    side_by_side(lambda name: copy_file(folder / name, to / name), files_under(folder))


def move(file: Location, to: Location) -> None:
    """Within one disk or one bucket."""
    if isinstance(to, S3Path) and isinstance(file, S3Path):
        to.copy_from(file)
        file.unlink()
    else:
        to.parent.mkdir(parents=True, exist_ok=True)
        Path(str(file)).replace(str(to))


def remove_tree(folder: Location) -> None:
    if isinstance(folder, S3Path):
        keys = [entry["Key"] for entry in folder.objects()]
        side_by_side(lambda key: S3Path(folder.bucket, key).unlink(), keys)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def side_by_side(request: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """For work that mostly waits on storage."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))
