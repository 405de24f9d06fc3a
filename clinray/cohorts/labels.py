"""Where labels come from, and the targets that they make."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from clinray.cohorts.words import Codes, Words
from clinray.records.cells import NO_AND_YES, find_class
from clinray.runtime.errors import UserError
from clinray.runtime.settings import Settings

LABEL = "label:"  # what starts the name of each target's column in an index
UNKNOWN = -1  # the number of a missing label
SOURCES = ("column", "columns", "codes", "drugs", "classes", "targets")
GOES_WITH = {
    "file": ("column", "columns"),
    "separator": ("column",),
    "otherwise": ("classes",),
    "positive": ("column", "classes"),
}


class LabelSettings(Settings):
    """One of the first six says where the label is."""

    column: str | None = None
    columns: tuple[str, ...] = ()
    codes: Codes | None = None
    drugs: Words = ()
    classes: dict[str, Codes] = {}
    targets: dict[str, Codes] = {}

    file: str | None = None
    key: Literal["note_id", "admission_id", "hadm_id", "patient_id", "subject_id"] | None = None
    key_column: str | None = None  # the file's own name for that
    separator: str | None = None  # between several labels in one cell
    only: tuple[str, ...] = ()  # of those
    otherwise: str | None = None  # the class of a stay in none of the classes
    overlap: Literal["first", "exclude"] = "first"
    # Of two classes that are not plainly yes and no, the one that the costs call positive.
    positive: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [name for name in SOURCES if getattr(self, name)]
        if len(given) != 1:
            raise ValueError(f"give exactly one of: {', '.join(SOURCES)}.")
        for name, sources in GOES_WITH.items():
            if getattr(self, name) and given[0] not in sources:
                raise ValueError(f"`{name}` goes with {' or '.join(sources)}. Remove it.")
        if self.only and not self.separator:
            raise ValueError("`only` goes with separator. Remove it.")
        if not self.icd_versions:
            raise ValueError("the lists of codes share no ICD version. Give each the same ones.")
        return self

    @property
    def icd_versions(self) -> list[int]:
        """Those in which every list of codes is given."""
        lists = [*filter(None, [self.codes]), *self.classes.values(), *self.targets.values()]
        return [v for v in (9, 10) if all(getattr(codes, f"icd{v}") for codes in lists)]

    @property
    def table_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else self.columns

    @property
    def several(self) -> bool:
        return bool(self.columns or self.targets or self.separator)


@dataclass(frozen=True)
class Targets:
    """All share their classes. If `two_sided`, the first is negative and the second positive."""

    names: tuple[str, ...]
    classes: tuple[str, ...]
    two_sided: bool

    @property
    def shown_classes(self) -> tuple[str, ...]:
        return ("no (0)", "yes (1)") if self.classes == NO_AND_YES else self.classes

    def spoken_of(self, probabilities: np.ndarray) -> np.ndarray:
        """The class that explanations are for or against: the positive one, or the likeliest."""
        likeliest = probabilities.argmax(axis=-1)
        return np.ones_like(likeliest) if self.two_sided else likeliest

    def numbers(self, index: pd.DataFrame) -> np.ndarray:
        """(examples, targets): each label's place among the classes."""
        known = pd.Index([name.lower() for name in self.classes])
        columns = {name.lower(): name for name in label_columns(index)}
        # One of several labels in a cell has no column if no row has it.
        absent = pd.Series(NO_AND_YES[0], index.index)
        labels = [index.get(columns.get(f"{LABEL}{name}".lower()), absent) for name in self.names]
        numbers = np.column_stack([known.get_indexer(column.str.lower()) for column in labels])
        foreign = (numbers == UNKNOWN) & np.column_stack([column.notna() for column in labels])
        if foreign.any():
            raise UserError(
                f"{foreign.any(axis=1).sum():,} examples have a label that is none of the "
                f"model's classes, which are: {', '.join(self.classes)}. Fix or remove them."
            )
        return numbers


def label_columns(index: pd.DataFrame) -> list[str]:
    return [name for name in index if name.startswith(LABEL)]


def find_targets(index: pd.DataFrame, settings: LabelSettings, left_out: str = "") -> Targets:
    targets = tuple(name.removeprefix(LABEL) for name in label_columns(index))
    for target in targets:
        names = sorted(index[LABEL + target].unique())
        if len(names) < 2:
            found = f"only one class, '{names[0]}'" if names else "no label on any usable example"
            raise UserError(
                f"'{target}' has {found}.{left_out} Training needs examples of at least two "
                "classes: add some, or check `label`."
            )
        if settings.several and tuple(names) != NO_AND_YES:
            raise UserError(f"With several labels, each is yes or no, and '{target}' is not.")
    if not targets:
        raise UserError("There is no label on any usable example. Check `label`.")
    positive = settings.positive
    if positive is None and {name.lower() for name in names} == {"negative", "positive"}:
        positive = "positive"
    if positive is None:
        return Targets(targets, tuple(names), two_sided=tuple(names) == NO_AND_YES)
    if len(names) > 2:
        raise UserError(
            f"label.positive is for two classes, and there are {len(names)}. Remove it."
        )
    place = find_class(positive, names, "label.positive")
    return Targets(targets, (names[1 - place], names[place]), two_sided=True)
