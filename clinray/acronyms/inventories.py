"""One table of senses, from the mined inventory and from those that the user supplies."""

from collections.abc import Sequence

import pandas as pd

from clinray.acronyms.senses import sense_numbers
from clinray.acronyms.spotting import key_of
from clinray.acronyms.wordings import alike, sense_key
from clinray.records.cells import refuse_any
from clinray.records.columns import Wanted
from clinray.records.sheets import read_small_table
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location

SENSES = Wanted(
    ("acronym", "sense"),
    ("frequency",),
    cure="An inventory has the columns acronym, sense and, if known, frequency.",
    standard={"frequency": ("articles",)},
)
LONGEST_SENSE = 300
# A sense's weight is its share in each supplied inventory, and these. Articles say less about
# what a clinician means.
LISTED, MINED = 0.1, 0.3


def read_senses(file: Location) -> pd.DataFrame:
    """`form` and `sense` as written, the `acronym`'s key, and the `frequency`, or 0."""
    rows = read_small_table(file, SENSES)
    # Not `trimmed`, to which NA is a blank.
    rows = rows.assign(**{c: rows[c].astype("str").fillna("").str.strip() for c in SENSES.names})
    lacking = (rows["acronym"] == "") | ~rows["sense"].str.contains(r"[^\W_]")
    refuse_any(rows, lacking, "no acronym, or no sense. Fill it in, or remove the row.")
    too_long = rows["sense"].str.len() > LONGEST_SENSE
    refuse_any(rows, too_long, f"the sense is over {LONGEST_SENSE} characters. Shorten it.")
    written = rows["frequency"].str.replace("[%\\s\u00a0\u202f]", "", regex=True)
    written = written.mask(written.str.lower().isin(["", "na", "n/a", "nan", "null"]), "0")
    # A comma groups thousands only where some number leaves no doubt.
    decimal = written.str.contains(r"^0,|,(?!\d{3}(?:\D|$))").any()
    frequency = pd.to_numeric(written.str.replace(",", "." if decimal else ""), "coerce")
    refuse_any(rows, ~frequency.between(0, 1e18), "the frequency must be a number, 0 or more.")
    return pd.DataFrame(
        {
            "form": rows["acronym"],
            "acronym": rows["acronym"].map(key_of).astype("str"),
            "sense": rows["sense"],
            "frequency": frequency.astype(float),
        }
    )


def read_supplied(file: Location) -> pd.DataFrame:
    if (rows := read_senses(file)).empty:
        raise UserError(f"{file} has no senses. Add rows, or leave it out.")
    return rows


def join_senses(mined: pd.DataFrame, supplied: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A row for each spelling, the weightiest first, with its sense's `number`, its `weight`,
    and whether it was `supplied`."""
    parts = [rows.assign(weight=_shares(rows), supplied=True) for rows in supplied]
    parts.append(mined.assign(weight=MINED * _shares(mined), supplied=False))
    rows = pd.concat(parts).sort_values(["supplied", "weight"], ascending=False, kind="stable")
    # Somebody who lists two wordings may mean two things.
    supplied_first = rows["weight"] + rows["supplied"]
    numbers = sense_numbers(rows.assign(count=supplied_first, strict=rows["supplied"]))
    return rows.assign(number=pd.factorize(numbers)[0]).reset_index(drop=True)


def senses_of(spellings: pd.DataFrame) -> pd.DataFrame:
    """`acronym`, `sense` and `prior`, by number."""
    by_sense = spellings.groupby("number")
    rows = by_sense[["acronym", "sense"]].first()
    weights = by_sense["weight"].sum() + LISTED * by_sense["supplied"].any() + 1e-6
    return rows.assign(prior=weights / weights.groupby(rows["acronym"]).transform("sum"))


def find_sense(sense: str, known: pd.Series) -> int | None:
    """The label in `known` of the same sense, however it is spelt."""
    key, keys = sense_key(sense), known.map(sense_key)
    found = [*keys.index[keys == key], *(label for label, k in keys.items() if alike(k, key))]
    return found[0] if found else None


def _shares(rows: pd.DataFrame) -> pd.Series:
    return (rows["frequency"] / rows.groupby("acronym")["frequency"].transform("sum")).fillna(0)
