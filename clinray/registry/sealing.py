"""A bundle's manifest, and the checksums that show its files to be whole."""

import json
from typing import Any

from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, checksum, checksums_of

FORMAT_VERSION = 1
MANIFEST = "bundle.json"
CURE = "Restore it from a copy, or train the model again."


def contents_of(folder: Location) -> dict[str, str]:
    return {name: found for name, found in checksums_of(folder).items() if name != MANIFEST}


def read_sealed(folder: Location) -> dict[str, Any]:
    """The manifest, once every file that it lists is checked."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        newer = stored["format_version"] > FORMAT_VERSION
        checksums = {} if newer else dict(stored["checksums"])
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{folder / MANIFEST} is missing or damaged. {CURE}") from None
    if newer:
        raise UserError(f"The model in {folder} is from a newer clinray. Upgrade to use it.")
    for name, expected in checksums.items():
        if not (folder / name).is_file() or checksum(folder / name) != expected:
            raise UserError(f"The model's file {folder / name} is missing or damaged. {CURE}")
    return stored
