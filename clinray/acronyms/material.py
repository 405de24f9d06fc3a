"""What an expander learns from: inventories, mined contexts, and what notes write out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
import pyarrow as pa

from clinray.acronyms.choices import NONE, SENSE, WORD
from clinray.acronyms.expander import NONE_PRIOR
from clinray.acronyms.inventories import join_senses, read_senses, read_supplied, senses_of
from clinray.acronyms.lesson import Lesson
from clinray.acronyms.phrases import MOST_OF_A_NAME, Words
from clinray.acronyms.senses import MOST_CONTEXTS
from clinray.acronyms.settings import ExpanderSettings
from clinray.acronyms.spotting import Lexicon, key_of, lexicon_of, reach_of, sides
from clinray.acronyms.wordings import sense_key
from clinray.cohorts.splits import SplitSettings, draw, hashed_splits
from clinray.encoder.chunks import Chunker
from clinray.records.outputs import read_manifest
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, files_under, locate, open_parquet

SHARES = SplitSettings(calibration=0.1, test=0.1)
WORD_PRIOR = 0.2
MOST_USES = 200  # of an acronym
ARTICLES_READ_WHOLE = 3000  # contexts, for their phrases and plain words
PLACE = ["before", "after", "owner"]


@dataclass(frozen=True, repr=False)
class Material:
    whole: Lesson
    lexicon: Lexicon

    def split(self, name: str) -> Lesson:
        """By article or patient."""
        examples, phrases = self.whole.examples, self.whole.phrases
        return replace(
            self.whole,
            examples=examples[(_splits(examples) == name).to_numpy()],
            phrases=phrases[(_splits(phrases) == name).to_numpy()],
        )


@dataclass(frozen=True, repr=False)
class Inventory:
    """The mined and the supplied senses together, with the mined `examples`, and some `passages`
    of the articles."""

    spellings: pd.DataFrame
    examples: pd.DataFrame
    passages: pd.DataFrame

    @classmethod
    def read(cls, settings: ExpanderSettings, mined: Location, files: Sequence[PathLike]) -> Self:
        listed = mined / "senses.csv"
        if (read_manifest(mined) or {}).get("job") != "mine" or not listed.is_file():
            raise UserError(f"{mined} holds no mined senses. Give the --out of `acronyms mine`.")
        supplied = [read_supplied(locate(file)) for file in files]
        found = read_senses(listed).nlargest(settings.most_senses, "frequency")
        if found.empty and not supplied:
            raise UserError(f"{mined} has no senses. Mine more articles, or add --senses FILE.")
        contexts, passages = _read_contexts(settings, mined / "contexts", found)
        # A held-out article must not count towards its sense's prior.
        taught = (_splits(contexts) == "train").groupby(contexts["found"]).mean()
        found["frequency"] *= taught.reindex(found.index, fill_value=1)
        spellings = join_senses(found, supplied)
        numbers = spellings.drop_duplicates(["acronym", "sense"])[["acronym", "sense", "number"]]
        examples = contexts.merge(numbers).rename(columns={"number": "row"})
        return cls(spellings, examples.assign(mined=True), passages)

    @property
    def wanted(self) -> list[str]:
        """The long forms and acronyms to look for in a text."""
        named = pd.concat([self.spellings["sense"], self.spellings["acronym"]])
        return sorted(set(map(sense_key, named.unique())) - {""})

    def lexicon(self, harvest: pd.DataFrame, chunker: Chunker | None) -> Lexicon:
        counts = harvest[harvest["kind"] == "count"].groupby("name")["count"].sum()
        return lexicon_of(self.spellings, Counter(counts.to_dict()), chunker)

    def material(
        self, harvest: pd.DataFrame, lexicon: Lexicon, uses: list[pa.Table], work: Location
    ) -> Material:
        senses = _with_other_roles(senses_of(self.spellings), lexicon)
        plain = senses[senses["role"] == WORD].rename_axis("number").reset_index()
        named = pd.concat([self.spellings, plain])
        names = named[["acronym", "number"]].assign(name=named["sense"].map(sense_key))
        written = harvest[harvest["kind"] == "name"].groupby("name").head(MOST_OF_A_NAME)
        written = written.merge(names.drop_duplicates()).rename(columns={"number": "row"})
        written = written.drop_duplicates(["row", "owner"])  # a count of these is one of patients
        examples = pd.concat([self.examples, written.assign(mined=False)], ignore_index=True)
        no_uses = pd.DataFrame(columns=["acronym", *PLACE])
        lesson = Lesson(
            senses=senses,
            examples=examples[["acronym", "row", "mined", *PLACE]],
            phrases=harvest[harvest["kind"] == "phrase"][["name", *PLACE]],
            uses=_some_uses(pd.concat([no_uses, *(block.to_pandas() for block in uses)])),
            work=work,
        )
        return Material(lesson, lexicon)


def harvest_from(
    names: list[str], width: int, a_character: float, texts: pd.DataFrame, more: int = 0
) -> pa.Table:
    """Rows of three kinds: a `name` written out, a `phrase`, and the `count` of a spelling."""
    words = Words(texts["text"].tolist(), texts["owner"].to_numpy())
    wanted = {*names, *map(str.upper, names)}
    counts = {
        form: n for form, n in words.capitals().items() if form in wanted or form[:-1] in wanted
    }
    phrases = more + int(a_character * texts["text"].str.len().sum())
    kinds = {
        "name": words.written_out(names, width),
        "phrase": words.phrases(phrases, width),
        "count": pd.DataFrame({"name": ["", *counts], "count": [0, *counts.values()]}),
    }
    rows = pd.concat(rows.assign(kind=kind) for kind, rows in kinds.items())
    rows = rows.astype(dict.fromkeys(["name", *PLACE], "str"))[["kind", "name", *PLACE, "count"]]
    return pa.Table.from_pandas(rows.astype({"count": float}), preserve_index=False)


def uses_among(lexicon: Lexicon, width: int, texts: pd.DataFrame) -> pa.Table:
    found = [
        (spot.key, *sides(text, spot.start, spot.end, width), owner)
        for text, owner in texts.itertuples(index=False)
        for spot in lexicon.spots(text)
    ]
    rows = pd.DataFrame(found, columns=["acronym", *PLACE], dtype="str")
    return pa.Table.from_pandas(_some_uses(rows), preserve_index=False)


def _some_uses(uses: pd.DataFrame) -> pd.DataFrame:
    """One from each patient, as notes are copied forward."""
    uses = uses.sort_values(["acronym", *PLACE]).sample(frac=1, random_state=0)
    return uses.drop_duplicates(["acronym", "owner"]).groupby("acronym").head(MOST_USES)


def _splits(rows: pd.DataFrame) -> pd.Series:
    return hashed_splits(rows["owner"], SHARES)


def _read_contexts(
    settings: ExpanderSettings, folder: Location, found: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The contexts of the senses still listed, cut short, and a few whole ones as `text`."""
    stored = found["frequency"].clip(1, MOST_CONTEXTS)
    fitting = (
        n
        for n in range(MOST_CONTEXTS, 0, -1)
        if stored.clip(upper=n).sum() <= settings.most_contexts
    )
    listed = found[["acronym", "sense"]].assign(found=found.index, share=next(fitting, 1) / stored)
    listed = listed.drop_duplicates(["acronym", "sense"])
    reach, parts, passages = reach_of(settings.context_words), [], []
    for name in files_under(folder):
        rows = open_parquet(folder / name).read().to_pandas().rename(columns={"article": "owner"})
        rows = rows.assign(acronym=rows["acronym"].map(key_of).astype("str")).merge(listed)
        rows = rows[draw(rows["owner"] + rows["acronym"], "context") < rows["share"]]
        whole = rows[draw(rows["owner"], "whole") < ARTICLES_READ_WHOLE / max(1, stored.sum())]
        passages += [whole[["owner"]].assign(text=whole[side]) for side in ("before", "after")]
        parts.append(
            rows.assign(before=rows["before"].str[-reach:], after=rows["after"].str[:reach])
        )
    if not parts:
        raise UserError(f"{folder} is missing. Run `acronyms mine` again.")
    return pd.concat(parts, ignore_index=True), pd.concat(passages)


def _with_other_roles(senses: pd.DataFrame, lexicon: Lexicon) -> pd.DataFrame:
    acronyms = senses[["acronym"]].drop_duplicates()
    words = acronyms[acronyms["acronym"].isin(lexicon.words)]
    rows = [
        senses.assign(role=SENSE),
        acronyms.assign(sense="", role=NONE, prior=NONE_PRIOR),
        words.assign(sense=words["acronym"], role=WORD, prior=WORD_PRIOR),
    ]
    rows = pd.concat(rows, ignore_index=True)
    return rows.assign(prior=rows["prior"] / rows.groupby("acronym")["prior"].transform("sum"))
