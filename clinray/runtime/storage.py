"""Where state and working files live."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clinray.runtime.cluster import on_cluster
from clinray.runtime.errors import StorageError, UserError
from clinray.runtime.files import Location, files_under, in_job, locate, remove_tree
from clinray.runtime.locks import Held, exclusive


def home() -> Path:
    """Local state: the embedded MLflow store and the reports."""
    folder = locate(os.environ.get("CLINRAY_HOME") or Path(".clinray").absolute())
    if not isinstance(folder, Path):
        raise UserError("CLINRAY_HOME must be on this machine. For S3, set CLINRAY_STORAGE.")
    return _private_folder(folder)


def lasting_home(variable: str) -> Path:
    """As `home`, for what must be kept, and that `variable` would send elsewhere."""
    if in_job() and not os.environ.get("CLINRAY_HOME"):
        raise UserError(
            f"{variable} is not set, so this job's results would be lost with its temporary "
            "folder. Set it on the cluster's nodes, or under `env` in the job file."
        )
    return home()


def shared(name: str) -> Location:
    """A folder that every node sees."""
    storage = os.environ.get("CLINRAY_STORAGE")
    folder = (locate(storage) if storage else lasting_home("CLINRAY_STORAGE")) / name
    return _private_folder(folder) if isinstance(folder, Path) else folder


def _private_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder with other contents is the user's own, and its permissions are their choice.
    if not any(folder.iterdir()):
        folder.chmod(0o700)
        (folder / ".gitignore").write_text("*\n")
    return folder


@contextmanager
def working_folder() -> Iterator[Location]:
    """A folder for files that hold notes. It goes when the run ends or, after a kill, during the
    next run."""
    root = shared("work")
    if not isinstance(root, Path) and not on_cluster():  # one machine has no need of S3 for these
        root = _private_folder(home() / "work")
    name = f"run-{uuid.uuid4().hex}"
    _sweep(root)
    try:
        with exclusive(root / "locks" / name, "in use"):
            (root / name).mkdir()
            try:
                yield root / name
            finally:
                with suppress(StorageError):  # the lock stays, for the next run to sweep by
                    remove_tree(root / name)
    finally:
        with suppress(StorageError):
            _sweep(root)


def _sweep(root: Location) -> None:
    (root / "locks").mkdir(exist_ok=True)
    for name in files_under(root / "locks"):
        with suppress(Held):
            with exclusive(root / "locks" / name, "in use", wait=False):
                remove_tree(root / name)
            (root / "locks" / name).unlink(missing_ok=True)
