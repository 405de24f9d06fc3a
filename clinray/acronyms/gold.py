"""Uses whose sense is known, and how an expander does on them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinray.acronyms.choices import SENSE
from clinray.acronyms.expander import Expander
from clinray.acronyms.spotting import key_of
from clinray.acronyms.wordings import alike, sense_key
from clinray.records.cells import refuse_any
from clinray.records.columns import Wanted
from clinray.records.sheets import read_small_table, read_text
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location

GOLD = Wanted(
    ("acronym", "sense", "text"),
    ("start", "end"),
    cure="Give CASI's own file, or a table with acronym, sense, text and, if known, start and end.",
)
CASI = re.compile(
    r"(?P<acronym>[^|]+)\|(?P<sense>[^|]+)\|(?P<form>[^|]*)\|(?P<start>\d+)\|\d+\|[^|]*\|(?P<text>.*)"
)
NO_SENSE = r"GENERAL ENGLISH|NAME|UNSURED SENSE|MISTAKE:.*"  # CASI's marks
COVERAGES = (0.25, 0.5, 0.8, 0.9, 1)
USES_AT_ONCE = 5000


@dataclass(frozen=True)
class Measured:
    """An unknown acronym counts as wrong, and as reviewed. `beat_chance` is a share of the acronyms
    that have several senses. `by_coverage` is the accuracy on each share of the surest uses."""

    uses: int
    acronyms: int
    unknown: int
    accuracy: float
    macro_accuracy: float
    beat_chance: float | None
    review_share: float
    accuracy_when_sure: float | None
    by_coverage: dict[str, float]


def read_gold(file: Location) -> pd.DataFrame:
    """`acronym`, `sense`, `text`, `start` and `end`."""
    lines = re.split(r"\r\n?|\n", read_text(file)) if file.suffix.lower() in ("", ".txt") else []
    parsed = {row: CASI.match(line) for row, line in enumerate(lines, 1) if line.strip()}
    if any(parsed.values()):
        cells = [
            {"row": row, **(found.groupdict() if found else {})} for row, found in parsed.items()
        ]
        rows = pd.DataFrame(cells).assign(file=str(file), end=None)
        refuse_any(rows, rows["text"].isna(), "not CASI's seven fields. Mend or remove the line.")
    else:
        rows = read_small_table(file, GOLD)
        rows = rows.assign(form=rows["acronym"])
    rows = rows.fillna(dict.fromkeys(["acronym", "sense", "text", "form"], ""))
    refuse_any(rows, rows["sense"].str.strip() == "", "no sense. Fill it in, or remove the row.")
    rows = rows[~rows["sense"].str.fullmatch(NO_SENSE)].reset_index(drop=True)
    if rows.empty:
        raise UserError(f"{file} has no use with a sense. Check the file.")
    given = (pd.to_numeric(rows[name], "coerce").fillna(0).astype(int) for name in ("start", "end"))
    places = map(_place, rows["text"], rows["acronym"].str.strip(), rows["form"], *given)
    rows[["start", "end"]] = list(places)
    refuse_any(rows, rows["start"] < 0, "the acronym is not in the text. Mend or remove the row.")
    return rows


def _place(text: str, acronym: str, form: str, start: int, end: int) -> tuple[int, int]:
    """The use nearest to `start`, since tools count offsets in several ways."""
    if key_of(text[start:end]).removesuffix("s") == key_of(acronym).removesuffix("s") != "":
        return start, end
    for spelling in filter(None, (acronym, form.strip(" .,;:()"))):
        found = re.finditer(rf"(?<![^\W\d]){re.escape(spelling)}(?=s?(?![^\W\d]))", text, re.I)
        if spans := [use.span() for use in found]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return -1, -1


def judge(expander: Expander, gold: pd.DataFrame) -> pd.DataFrame:
    """For each row: whether the guess is `right`, its `probability`, and `needs_review`."""
    uses = expander.at(gold["text"].tolist(), gold["start"].tolist(), gold["end"].tolist())
    pieces = range(0, max(1, len(uses)), USES_AT_ONCE)
    guesses = pd.concat(expander.decide(uses[n : n + USES_AT_ONCE], True) for n in pieces)
    guesses = guesses.set_index("note").reindex(gold.index)
    senses = zip(guesses["sense"].fillna(""), gold["sense"], strict=True)
    offered = expander.choices.senses.query(f"role == '{SENSE}'")["acronym"].value_counts()
    return pd.DataFrame(
        {
            "acronym": gold["acronym"].map(key_of),
            "known": guesses["sense"].notna(),
            "offered": guesses["key"].map(offered).astype(float),
            "right": [alike(*map(sense_key, pair)) for pair in senses],
            "probability": guesses["probability"].fillna(0).astype(float),
            "needs_review": guesses["needs_review"].fillna(True).astype(bool),
        }
    )


def measure(judged: pd.DataFrame) -> Measured:
    by_acronym = judged.groupby("acronym")[["right", "offered"]].mean()
    several, sure = by_acronym[by_acronym["offered"] > 1], judged[~judged["needs_review"]]
    surest = judged.sort_values("probability", ascending=False, kind="stable")["right"]
    return Measured(
        uses=len(judged),
        acronyms=len(by_acronym),
        unknown=int((~judged["known"]).sum()),
        accuracy=float(judged["right"].mean()),
        macro_accuracy=float(by_acronym["right"].mean()),
        beat_chance=float((several["right"] * several["offered"] > 1).mean())
        if len(several)
        else None,
        review_share=float(judged["needs_review"].mean()),
        accuracy_when_sure=float(sure["right"].mean()) if len(sure) else None,
        by_coverage={
            f"{share:.0%}": float(surest[: int(np.ceil(share * len(surest)))].mean())
            for share in COVERAGES
        },
    )
