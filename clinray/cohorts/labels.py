"""Where labels come from, and the classes that they make."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from clinray.records.cells import (
    class_names,
    find_class,
    patient_ids,
    refuse_any,
    refuse_repeats,
    trimmed,
)
from clinray.records.columns import Wanted
from clinray.records.tables import read_whole
from clinray.runtime.errors import UserError
from clinray.runtime.settings import Settings

MOST_CLASSES = 200
LONGEST_CLASS_NAME = 100


class LabelSettings(Settings):
    column: str
    file: Path | None = None
    key: Literal["note_id", "patient_id"] = "note_id"
    # Of two classes that are not plainly yes and no, the one that the costs call positive.
    positive: str | None = None


@dataclass(frozen=True)
class Classes:
    """If `two_sided`, the first is negative and the second positive."""

    names: tuple[str, ...]
    two_sided: bool


def read_labels(settings: LabelSettings, index: pd.DataFrame) -> tuple[pd.Series, int]:
    """Each example's class name or null, and how many rows of a label file matched nothing."""
    if settings.file is None:
        return _checked_names(index, settings), 0
    wanted = Wanted(
        (settings.key, "label"),
        renamed={"label": settings.column},
        cure="Check label.key and label.column in the task file.",
    )
    rows = read_whole(settings.file, wanted).to_pandas().assign(file=str(settings.file))
    clean = patient_ids if settings.key == "patient_id" else trimmed
    rows = rows.assign(key=clean(rows[settings.key]), label=_checked_names(rows, settings))
    rows = rows.dropna(subset=["key", "label"]).drop_duplicates(["key", "label"])
    refuse_repeats(
        rows,
        "key",
        lambda earlier: f"this {settings.key} has another label in {earlier}. Keep one.",
    )
    keys = index["example_id" if settings.key == "note_id" else "patient_id"]
    matched = rows["key"].isin(keys)
    if not matched.any():
        raise UserError(
            f"No {settings.key} in {settings.file} is in the notes. Check that both write their "
            "ids alike, leading zeros included."
        )
    return keys.map(rows.set_index("key")["label"]).astype("string"), int((~matched).sum())


def find_classes(labels: pd.Series, settings: LabelSettings) -> Classes:
    names = sorted(labels.unique())
    if len(names) < 2:
        found = f"only one class, '{names[0]}'" if names else "no label on any usable note"
        raise UserError(
            f"Column '{settings.column}' has {found}. Training needs examples of at least two "
            "classes: add some, or check label.column."
        )
    by_case = {name.lower(): name for name in names}
    if settings.positive is None:
        if by_case.keys() == {"negative", "positive"}:
            return Classes((by_case["negative"], by_case["positive"]), two_sided=True)
        return Classes(tuple(names), two_sided=names == ["0", "1"])
    if len(names) > 2:
        raise UserError(
            f"label.positive is for two classes, and there are {len(names)}. Remove it."
        )
    positive = find_class(settings.positive, names, "label.positive")
    return Classes((names[1 - positive], names[positive]), two_sided=True)


def _checked_names(rows: pd.DataFrame, settings: LabelSettings) -> pd.Series:
    """Class names are shown and logged, so a column of ids or of text must not pass for them."""
    names = class_names(rows["label"])
    count = names.nunique()
    if count > MOST_CLASSES or count > max(2, names.count() // 3):
        raise UserError(
            f"Column '{settings.column}' has {count:,} different values in {names.count():,} rows, "
            f"too many to be classes (the most is {MOST_CLASSES}, with several examples each). "
            "Check label.column, or merge rare classes."
        )
    too_long = names.str.len() > LONGEST_CLASS_NAME
    refuse_any(rows, too_long, "the label is too long to be a class name. Check label.column.")
    return names
