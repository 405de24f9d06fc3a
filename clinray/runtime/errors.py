"""The error that a user can cure."""

import difflib
import re
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input or the set-up. The message names the cause and the cure.

    Messages end up in logs, so they point at files and rows and never quote a note or an id.
    """

    def __init__(self, message: str) -> None:
        # A table stored as folders, such as patient_id=123/, has its values in its paths.
        super().__init__(re.sub(r"(?<=/)([\w -]+)=[^/\s]+(?=/)", r"\1=*", message))


class MissingColumn(UserError):
    """A table lacks a column that the job needs."""


class StorageError(UserError):
    """S3 refused a request, or could not be reached."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, or nothing if none is near."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""
