"""Finding the columns that a job needs among those that a file has."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from clinray.runtime.errors import MissingColumn, UserError, did_you_mean

# Anything else in a header could be an id or a part of a note.
LIKE_A_NAME = re.compile(r"[A-Za-z][A-Za-z_ ./-]{0,30}\d{0,2}")
MOST_NAMES_SHOWN = 20


def fold(name: str) -> str:
    """'Note ID', 'note-id' and 'NOTE_ID' are one name."""
    return re.sub(r"[\s_.\-\ufeff]+", "", name).casefold()


@dataclass(frozen=True)
class Wanted:
    """Columns by our names. `renamed` gives the user's name where it differs."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    cure: str = "Check the header row."
    or_ours: bool = False  # whether our name will do where the user's is not there
    standard: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # and then these
    dates: str | None = None  # day_first or month_first, if the user has said

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional

    def spelling(self, name: str) -> str:
        return self.renamed.get(name, name)

    def count_in(self, header: Sequence[str]) -> int:
        """How many of the required columns `header` has."""
        return sum(bool(self._places(name, header)) for name in self.required)

    def find(self, header: Sequence[str], source: str) -> dict[str, int]:
        """The position of each wanted column that is there, by our name."""
        found = {}
        for name in self.names:
            places = self._places(name, header)
            if len(places) > 1:
                raise UserError(
                    f"{source} has two columns named '{header[places[0]]}'. Rename one."
                )
            if places:
                found[name] = places[0]
        return found

    def locate(self, header: Sequence[str], source: str, may_show: bool = True) -> dict[str, int]:
        """As `find`, but a required column that is not there is an error."""
        found = self.find(header, source)
        missing = [self.spelling(name) for name in self.required if name not in found]
        if missing:
            names = [cell for cell in header if may_show and LIKE_A_NAME.fullmatch(cell)]
            listed = f" Its columns are: {', '.join(names[:MOST_NAMES_SHOWN])}." if names else ""
            raise MissingColumn(
                f"{source} has no column {', and no '.join(map(repr, missing))}."
                f"{did_you_mean(missing[0], names)}{listed} {self.cure}"
            )
        return found

    def _places(self, name: str, header: Sequence[str]) -> list[int]:
        folded, names = list(map(fold, header)), [self.spelling(name)]
        if self.or_ours or names == [name]:
            names += [name, *self.standard.get(name, ())]
        spelt = next((spelt for spelt in map(fold, names) if spelt in folded), None)
        return [place for place, cell in enumerate(folded) if cell == spelt]
