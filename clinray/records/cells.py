"""What a cell means, however it was typed."""

from collections.abc import Callable, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.runtime.errors import UserError

# 'none' and 'unknown' are not here: they make sensible classes.
BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
NO_AND_YES = ("0", "1")  # the classes of a yes-or-no task
YES_OR_NO = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], "1"),
    **dict.fromkeys(["0", "false", "f", "no", "n"], "0"),
}


def in_words(classes: tuple[str, ...]) -> tuple[str, ...]:
    return ("no", "yes") if classes == NO_AND_YES else classes


def trim(cells: pa.Array) -> pa.Array:
    """Without the spaces around, and null where the cell only says that it is empty."""
    cells = pc.utf8_trim_whitespace(cells)
    blank = pc.is_in(pc.utf8_lower(cells), pa.array(BLANKS, cells.type))
    return pc.if_else(blank, pa.scalar(None, cells.type), cells)


def trimmed(cells: pd.Series) -> pd.Series:
    as_text = pa.array(cells.astype("string"), pa.large_string())
    return pd.Series(trim(as_text), cells.index, dtype="string")


def class_names(cells: pd.Series) -> pd.Series:
    """One name a class: `t1` is `T1` if that is the commoner spelling, and any spelling of yes
    and no is `1` and `0`. `2.0` is `2`, unless other decimals show that the names are codes."""
    names = trimmed(cells)
    if not names.str.fullmatch(r".*\d[.,](\d\d+|[1-9])").any():
        names = names.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
    folded = names.str.lower()
    if folded.dropna().isin(YES_OR_NO).all():
        return folded.map(YES_OR_NO).astype("string")
    commonest_last = names.value_counts().sort_index(ascending=False).sort_values(kind="stable")
    return folded.map({name.lower(): name for name in commonest_last.index}).astype("string")


def find_class(name: str, classes: Sequence[str], key: str) -> int:
    """The place of the class that the task file's `key` names."""
    folded = [known.lower() for known in classes]
    for spelling in (name.lower(), YES_OR_NO.get(name.lower())):
        if spelling in folded:
            return folded.index(spelling)
    raise UserError(f"{key}: there is no class '{name}'. The classes are: {', '.join(classes)}.")


def shared_ids(cells: pd.Series) -> pd.Series:
    """Of patients or admissions. pandas writes 123 as 123.0 if its column has a blank."""
    return trimmed(cells).str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def where(row: pd.Series) -> str:
    return f"{row['file']}, row {row['row']}"


def refuse_any(rows: pd.DataFrame, faulty: pd.Series, message: str) -> None:
    """Raise for the first faulty row. `rows` has `file` and `row`."""
    faults = rows[faulty.fillna(False).astype(bool)]
    if len(faults):
        others = f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
        raise UserError(f"{where(faults.iloc[0])}{others}: {message}")


def refuse_repeats(rows: pd.DataFrame, key: str, message: Callable[[str], str]) -> None:
    """Raise if two rows share `key`. `message` is given the place of the earlier one."""
    repeats = rows[key].duplicated()
    if repeats.any():
        earlier = rows[rows[key] == rows[key][repeats].iloc[0]].iloc[0]
        refuse_any(rows, repeats, message(where(earlier)))
