"""Where state and working files live, and how they are written."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clinray.runtime.errors import UserError

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """The absolute path, since Ray's workers may have another current directory."""
    if "://" in str(path):
        scheme = str(path).partition("://")[0]
        raise UserError(f"{scheme}:// paths are not supported. Use a local or mounted folder.")
    return Path(path).expanduser().absolute()


def home() -> Path:
    """Local state: the embedded MLflow store and the reports."""
    return _private_folder(local_path(os.environ.get("CLINRAY_HOME") or ".clinray"))


def shared(name: str) -> Path:
    """A folder that every node sees."""
    storage = os.environ.get("CLINRAY_STORAGE")
    return _private_folder((local_path(storage) if storage else home()) / name)


def _private_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder with other contents is the user's own, and its permissions are their choice.
    if not any(folder.iterdir()):
        folder.chmod(0o700)
        (folder / ".gitignore").write_text("*\n")
    return folder


@contextmanager
def exclusive(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock that the operating system frees the moment its process dies."""
    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(refusal) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def working_folder() -> Iterator[Path]:
    """A folder for files that hold notes. It goes when the run ends or, after a kill, when the
    next run starts."""
    root = shared("work")
    for other in root.glob("run-*/"):
        with suppress(UserError), exclusive(other.with_suffix(".lock"), "in use"):
            _discard(other)
    folder = root / f"run-{uuid.uuid4().hex}"
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir()
        try:
            yield folder
        finally:
            _discard(folder)


def _discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def whole_or_nothing(path: Path, staging: Path | None = None) -> Iterator[Path]:
    """A draft to write, in `staging` or beside `path`, that becomes `path` once it is on disk."""
    draft = (staging or path.parent) / f".{uuid.uuid4().hex}.draft"
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
