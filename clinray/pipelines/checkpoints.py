"""Where a training keeps what it needs to resume."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from clinray.runtime.files import Location, remove_tree
from clinray.runtime.locks import exclusive
from clinray.runtime.storage import shared


@contextmanager
def checkpoints(name: str, lesson: str) -> Iterator[Location]:
    """`lesson` is all that decides the weights. The folder goes once the training has succeeded."""
    folder = shared("checkpoints") / hashlib.sha256(f"{name} {lesson}".encode()).hexdigest()[:16]
    refusal = f"Another run is training '{name}' with these data and settings. Wait for it."
    with exclusive(folder.parent / f"{folder.name}.lock", refusal):
        yield folder
        remove_tree(folder)
