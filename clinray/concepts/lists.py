"""A list of concepts, in a file that a person can edit."""

import re
from pathlib import Path

import pandas as pd

from clinray.records.cells import refuse_any, refuse_repeats
from clinray.records.columns import Wanted
from clinray.records.sheets import read_small_table
from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.files import Location, locate
from clinray.runtime.settings import Settings

LIST = Wanted(
    ("concept",),
    ("definition", "wordings"),
    cure="A list has the columns concept and, if you like, definition and wordings.",
    standard={"concept": ("statement",)},
)
MOST_CONCEPTS = 5000
LONGEST_CELL = 2000
KIN = (
    r"(?:(?:great-?)?grand-?|step-?|half-?)?(?:mother|father|parent|sister|brother|son|daughter)s?"
    r"|(?:sibling|aunt|uncle|cousin|niece|nephew|twin|friend|neighbou?r|roommate)s?"
    r"|relatives|m[ou]m|dad|grand[mp]a|children|wife|husband|spouse|partner|family members?"
)
SUBJECT = re.compile(r"(?i)(?:the |this )?patient(?:'s)? ")
PREAMBLE = re.compile(
    r"(?i)(?:the |this )?patient (?:has (?:had|been) |is |was |((?:exhibits|has|had|shows|displays"
    r"|experiences|reports|presents with|suffers from|complains of) ))(?:an? )?(?:history of )?"
)


class Concept(Settings):
    """`wordings` are other phrases that state it. One may end in `*`."""

    statement: str
    definition: str = ""
    wordings: tuple[str, ...] = ()

    @property
    def finding(self) -> str:
        """What the statement says, without "The patient has"."""
        found = PREAMBLE.match(self.statement) or SUBJECT.match(self.statement)
        return self.statement[found.end() if found else 0 :].rstrip(". ")

    @property
    def is_about_family(self) -> bool:
        return bool(re.search(rf"(?i)\b(?:family|{KIN})\b", self.statement))

    @property
    def hypothesis(self) -> str:
        """Without its subject if it can be: a note's "she" does not entail "the patient"."""
        found = PREAMBLE.match(self.sentence)
        return f"There is {self.sentence[found.end(1) :]}" if found and found[1] else self.sentence

    @property
    def sentence(self) -> str:
        text = self.statement
        has_subject = re.match(r"(?i)(?:the|this|there|patient|s?he)\b", text)
        is_whole = text[0].isupper() and text.endswith(".") and len(text.split()) > 2
        return text if has_subject or is_whole else f"The patient has {text.rstrip('.')}."


def starter_lists() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(__file__).with_name("starters").glob("*.csv"))}


def read_concepts(name: str) -> list[Concept]:
    starters = starter_lists()
    file: Location = starters[name] if name in starters else locate(name)
    if not file.is_file():
        cure = did_you_mean(name, starters) or f" The starter lists are: {', '.join(starters)}."
        raise UserError(f"There is no list of concepts at {file}.{cure}")
    rows = read_small_table(file, LIST)
    cells = {name: tidy(rows[name]) for name in LIST.names}
    rows = rows.assign(**cells, key=cells["concept"].str.lower().str.rstrip("."))
    if not 0 < len(rows) <= MOST_CONCEPTS:
        raise UserError(f"{file} has {len(rows):,} concepts. A list has 1 to {MOST_CONCEPTS:,}.")
    refuse_any(
        rows, ~rows["concept"].str.contains(r"\w"), "no concept. Fill it in, or remove the row."
    )
    for column in cells.values():
        refuse_any(
            rows, column.str.len() > LONGEST_CELL, f"over {LONGEST_CELL:,} characters. Shorten it."
        )
    refuse_repeats(rows, "key", lambda earlier: f"the same concept as in {earlier}. Remove one.")
    return [
        Concept(
            statement=statement,
            definition=definition,
            wordings=tuple(w.strip() for w in re.split("[;|]", wordings) if re.search(r"\w", w)),
        )
        for statement, definition, wordings in zip(*cells.values(), strict=True)
    ]


def tidy(cells: pd.Series) -> pd.Series:
    return cells.astype("str").fillna("").str.replace(r"\s+", " ", regex=True).str.strip()
