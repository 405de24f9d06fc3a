"""Labels and splits from the columns of a table of notes, and labels from a file of their own."""

import pandas as pd

from clinray.cohorts.labels import LABEL, LabelSettings
from clinray.records.cells import class_names, refuse_any, refuse_repeats, shared_ids, trimmed
from clinray.records.columns import Wanted
from clinray.records.tables import read_whole
from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.files import locate

MOST_CLASSES = 200
LONGEST_CLASS_NAME = 100
OUR_KEYS = {"hadm_id": "admission_id", "subject_id": "patient_id"}


def label_names(settings: LabelSettings) -> dict[str, str]:
    """The label's columns, by our names."""
    return {LABEL + column: column for column in settings.table_columns}


def file_key(settings: LabelSettings, unit_key: str) -> str:
    return OUR_KEYS.get(settings.key or "", settings.key) or unit_key


def from_catalogue(settings: LabelSettings, catalogue: pd.DataFrame, key: str) -> pd.DataFrame:
    """A row for each example: its split, its first note's place and, unless they are in a file,
    its labels."""
    columns = [] if settings.file else list(label_names(settings))
    rows = catalogue.assign(
        example_id=catalogue[key].fillna(catalogue["note_id"]),
        split=trimmed(catalogue["split"]).str.lower(),
        **{column: _checked_names(catalogue, column, settings) for column in columns},
    )
    one_each = _one_each(rows, "example_id", ["split", *columns], key)
    return one_each.join(
        rows.drop_duplicates("example_id").set_index("example_id")[["file", "row"]]
    )


def from_file(
    settings: LabelSettings, keys: pd.Series, key: str, in_notes: str
) -> tuple[pd.DataFrame, int]:
    """The labels for `keys`, and how many of the file's rows match none of them. `in_notes` is the
    notes' own name for the key."""
    assert settings.file is not None
    names = label_names(settings)
    cure = "Check label.column in the task file, or name the column of ids as label.key_column."
    renamed = {key: settings.key_column or settings.key or key, **names}
    wanted = Wanted((key, *names), (), renamed, cure, not settings.key_column, {key: (in_notes,)})
    rows = read_whole(locate(settings.file), wanted).to_pandas().assign(file=settings.file)
    rows = rows.assign(
        key=(trimmed if key == "note_id" else shared_ids)(rows[key]),
        **{column: _checked_names(rows, column, settings) for column in names},
    )
    matched = rows["key"].isin(keys.dropna().unique())
    if not matched.any():
        raise UserError(
            f"No {key} in {settings.file} is in the data. Check label.key, and that both write "
            "their ids alike, leading zeros included."
        )
    unlabelled = keys[~keys.isin(rows["key"].dropna().unique())].dropna().str.lstrip("0")
    refuse_any(
        rows,
        ~matched & rows["key"].isin(unlabelled.unique()),
        f"this {key} has lost its leading zeros, as a spreadsheet does. Export the ids as text.",
    )
    labels = _one_each(rows, "key", list(names), key).reindex(keys).set_axis(keys.index)
    return labels, int((~matched).sum())


def spread_labels(index: pd.DataFrame, settings: LabelSettings) -> pd.DataFrame:
    """A yes-or-no column for each of the labels that share one cell."""
    assert settings.separator is not None
    cells = index[f"{LABEL}{settings.column}"]
    names = class_names(
        cells.dropna().str.split(settings.separator, regex=False).explode()
    ).dropna()
    # Names are shown and logged, so a column of ids or of text must not pass for them.
    if names.empty or names.nunique() > max(2, len(names) // 3):
        raise UserError(
            f"'{settings.column}' holds {names.nunique():,} different labels in {len(index):,} "
            "rows, too few or too many to learn. Check label.column and label.separator."
        )
    known = {name.lower(): name for name in sorted(names.unique())}
    for name in settings.only:
        if name.lower() not in known:
            raise UserError(f"label.only: no row has '{name}'.{did_you_mean(name, known.values())}")
    chosen = [known[name.lower()] for name in settings.only] or list(known.values())
    if len(chosen) > MOST_CLASSES or max(map(len, chosen)) > LONGEST_CLASS_NAME:
        raise UserError(f"'{settings.column}' holds too many or too long labels. Set label.only.")
    answers = {
        LABEL + name: pd.Series(index.index.isin(names.index[names == name]), index.index)
        .map({True: "1", False: "0"})
        .where(cells.notna())
        for name in chosen
    }
    return pd.concat([index.drop(columns=cells.name), pd.DataFrame(answers)], axis=1)


def _one_each(rows: pd.DataFrame, by: str, columns: list[str], key: str) -> pd.DataFrame:
    for column in columns:
        what = "split" if column == "split" else "label"
        refuse_repeats(
            rows.dropna(subset=[by, column]).drop_duplicates([by, column]),
            by,
            f"this {key} has another {what} in {{}}. Keep one.".format,
        )
    return rows.groupby(by)[columns].first()


def _checked_names(rows: pd.DataFrame, column: str, settings: LabelSettings) -> pd.Series:
    """Class names are shown and logged, so a column of ids or of text must not pass for them."""
    if settings.separator:
        return trimmed(rows[column])
    names = class_names(rows[column])
    count = names.nunique()
    if count > MOST_CLASSES or count > max(2, names.count() // 3):
        raise UserError(
            f"Column '{column.removeprefix(LABEL)}' has {count:,} different values in "
            f"{names.count():,} rows, too many to be classes (the most is {MOST_CLASSES}, with "
            "several examples each). Check label.column, or merge rare classes."
        )
    too_long = names.str.len() > LONGEST_CLASS_NAME
    refuse_any(rows, too_long, "the label is too long to be a class name. Check label.column.")
    return names
