"""An output folder: what it belongs to, and who may write to it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from clinray.records.parts import FORMAT_VERSION, Parts
from clinray.records.schemas import SCHEMAS
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, files_under, move, publish, remove_tree, side_by_side
from clinray.runtime.locks import exclusive

MANIFEST = "clinray.json"
RESULTS = {
    "score": ("predictions", "rejected", "answers", "queued", "models"),
    "embed": ("embeddings", "rejected"),
    "cohort": ("examples", "excluded"),
    "definitions": ("definitions",),
    "expand": ("expansions", "rejected"),
    "annotate": ("annotations", "rejected", "annotator.json", "speed.json"),
    "mine": ("senses.csv", "contexts", "rejected"),
    "ingest": tuple(SCHEMAS),
}


@dataclass(frozen=True)
class Output:
    """A folder whose lock this run holds."""

    folder: Location
    check_lock: Callable[[], None]

    def parts(self, name: str, schema: pa.Schema, private: bool = False) -> Parts:
        return Parts(self.folder / name, schema, self.check_lock, private)


def own_entries(folder: Location) -> set[str]:
    """The names in an output folder that clinray wrote as results."""
    try:
        return {MANIFEST, *RESULTS.get(json.loads((folder / MANIFEST).read_bytes())["job"], ())}
    except (ValueError, KeyError, TypeError):
        return {MANIFEST}


@contextmanager
def replacing(folder: Location, job: str, **owner: object) -> Iterator[Location]:
    """A place to write a job's whole result, which then replaces the one in `folder`."""
    if not (folder / MANIFEST).is_file() and files_under(folder, lambda name: name[:1] != "."):
        raise UserError(f"{folder} holds other files. Give a new or empty folder.")
    if isinstance(folder, Path) and not folder.exists():
        folder.mkdir(mode=0o700, parents=True)  # it will hold notes
    staging = folder / ".staging"
    with claim(folder, {"job": job, **owner}) as output:
        remove_tree(staging)
        staging.mkdir()
        try:
            yield staging
            output.check_lock()
            for name in RESULTS.get(job, ()):
                remove_tree(folder / name)
            written = files_under(staging).keys()
            for names in (written - {MANIFEST}, written & {MANIFEST}):
                side_by_side(lambda name: move(staging / name, folder / name), names)
        finally:
            remove_tree(staging)


@contextmanager
def claim(folder: Location, owner: Mapping[str, object], lock: str = ".lock") -> Iterator[Output]:
    """Be the only run that writes to `folder`, which belongs to `owner` from its first run on.

    Only the process that holds the lock publishes, so a dead run's workers can add nothing.
    """
    if isinstance(folder, Path) and folder.is_file():
        raise UserError(f"{folder} is a file. Give a folder for the results.")
    folder.mkdir(parents=True, exist_ok=True)
    refusal = f"Another run is writing to {folder}. Wait for it to end, or use another folder."
    with exclusive(folder / lock, refusal) as check_lock:
        stored = read_manifest(folder)
        if stored is None:
            stored = {"format_version": FORMAT_VERSION, **owner}
            publish(folder / MANIFEST, json.dumps(stored, indent=2).encode())
        for key, value in owner.items():
            if stored.get(key) != value:
                raise UserError(
                    f"{folder} holds results with {key} {stored.get(key)!r}, and this run has "
                    f"{key} {value!r}. Use another folder."
                )
        yield Output(folder, check_lock)


def read_manifest(folder: Location, latest_format: int = FORMAT_VERSION) -> dict[str, Any] | None:
    if not (folder / MANIFEST).is_file():
        return None
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        newer = stored["format_version"] > latest_format
    except (ValueError, KeyError, TypeError):
        raise UserError(
            f"{folder / MANIFEST} is damaged. Restore it, or use another folder."
        ) from None
    if newer:
        raise UserError(f"{folder} was written by a newer clinray. Upgrade to use it.")
    return stored
