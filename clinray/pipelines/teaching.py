"""Gathering what an expander learns from: inventories, mined contexts, and the user's notes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.acronyms.choices import NONE, SENSE, WORD
from clinray.acronyms.expander import NONE_PRIOR
from clinray.acronyms.inventories import join_senses, read_senses, read_supplied, senses_of
from clinray.acronyms.lesson import Lesson
from clinray.acronyms.phrases import MOST_OF_A_NAME, Words
from clinray.acronyms.senses import MOST_CONTEXTS
from clinray.acronyms.settings import ExpanderSettings, SharedSettings
from clinray.acronyms.spotting import Lexicon, key_of, lexicon_of, reach_of, sides
from clinray.acronyms.wordings import sense_key
from clinray.cohorts.splits import draw
from clinray.encoder.chunks import Chunker
from clinray.encoder.pretrained import import_encoder
from clinray.pipelines.notes import in_blocks, read_notes
from clinray.records.outputs import read_manifest
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, files_under, locate, open_parquet
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.stages import fan_out, worth_ray

TEST_SHARE = CALIBRATION_SHARE = 0.1
WORD_PRIOR = 0.2
MOST_USES = 200  # of an acronym
ARTICLES_READ_WHOLE = 3000  # contexts, for their phrases and plain words
CHARACTERS_A_SECOND = 1_000_000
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
            examples=examples[_splits(examples) == name],
            phrases=phrases[_splits(phrases) == name],
        )


def gather_material(
    settings: ExpanderSettings,
    mined: Location,
    inventories: Sequence[PathLike],
    sources: Sequence[PathLike],
    columns: Mapping[str, str] | None,
    work: Location,
) -> Material:
    if (read_manifest(mined) or {}).get("job") != "mine" or not (mined / "senses.csv").is_file():
        raise UserError(f"{mined} holds no mined senses. Give the --out of `acronyms mine`.")
    supplied = [read_supplied(locate(file)) for file in inventories]
    found = read_senses(mined / "senses.csv").nlargest(settings.most_senses, "frequency")
    if found.empty and not supplied:
        raise UserError(f"{mined} has no senses. Mine more articles, or add --senses FILE.")
    contexts, passages = _read_contexts(settings, mined / "contexts", found)
    # A held-out article must not count towards its sense's prior.
    taught = pd.Series(_splits(contexts) == "train").groupby(contexts["found"].to_numpy()).mean()
    found["frequency"] *= taught.reindex(found.index, fill_value=1)
    spellings = join_senses(found, supplied)
    numbers = spellings.drop_duplicates(["acronym", "sense"])[["acronym", "sense", "number"]]
    examples = contexts.merge(numbers).rename(columns={"number": "row"}).assign(mined=True)

    blocks = _blocks_of_notes(sources, columns, settings.most_characters, work)
    size = sum(block["characters"].to_numpy().sum() for block in blocks)
    on_ray = worth_ray(size / CHARACTERS_A_SECOND, aside=True)
    names = spellings[["acronym", "number"]].assign(name=spellings["sense"].map(sense_key))
    wanted = sorted({*names["name"], *map(sense_key, names["acronym"].unique())} - {""})
    pairs = settings.pairs if isinstance(settings, SharedSettings) else 0
    harvest = partial(_harvest, wanted, settings.context_words, pairs / max(size, 1))
    harvests = list(fan_out(partial(_from_notes, harvest), blocks, on_ray=on_ray))
    # Articles teach the ways of notes less well, so their phrases only fill up.
    rows = pa.concat_tables([*harvests, harvest(passages, 0 if blocks else pairs)]).to_pandas()
    counts = rows[rows["kind"] == "count"].groupby("name")["count"].sum()
    lexicon = lexicon_of(spellings, Counter(counts.to_dict()), _knows(settings, work))

    senses = _with_other_roles(senses_of(spellings), lexicon)
    plain = senses[senses["role"] == WORD].rename_axis("number").reset_index()
    names = pd.concat(
        [names, plain[["acronym", "number"]].assign(name=plain["sense"].map(sense_key))]
    )
    written = rows[rows["kind"] == "name"].groupby("name").head(MOST_OF_A_NAME)
    written = written.merge(names.drop_duplicates()).rename(columns={"number": "row"})
    written = written.drop_duplicates(["row", "owner"])  # a count of these is one of patients
    examples = pd.concat([examples, written.assign(mined=False)], ignore_index=True)
    spot = partial(_uses, lexicon, settings.context_words)
    uses = [block.to_pandas() for block in fan_out(spot, blocks, on_ray=on_ray)]
    lesson = Lesson(
        senses=senses,
        examples=examples[["acronym", "row", "mined", *PLACE]],
        phrases=rows[rows["kind"] == "phrase"][["name", *PLACE]],
        uses=_some_uses(pd.concat([pd.DataFrame(columns=["acronym", *PLACE]), *uses])),
        work=work,
    )
    return Material(lesson, lexicon)


def _splits(rows: pd.DataFrame) -> np.ndarray:
    edges = [TEST_SHARE, TEST_SHARE + CALIBRATION_SHARE]
    return np.array(["test", "calibration", "train"])[
        np.digitize(draw(rows["owner"], "split"), edges)
    ]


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


def _blocks_of_notes(
    sources: Sequence[PathLike], columns: Mapping[str, str] | None, most: int, work: Location
) -> list[pa.Table]:
    """Each source has an equal claim, and what a small one leaves goes to the others."""
    indexes = [read_notes(data, work / f"notes-{n}", columns)[0] for n, data in enumerate(sources)]
    for data in (data for data, notes in zip(sources, indexes, strict=True) if notes.empty):
        raise UserError(f"{data} has no notes. Check the path.")
    blocks = []
    for place, notes in enumerate(sorted(indexes, key=lambda notes: notes["characters"].sum())):
        notes = notes.assign(owner=notes["patient_id"].fillna(notes["example_id"]))
        notes = notes.iloc[
            np.lexsort([draw(notes["owner"], "sample"), pd.factorize(notes["part"])[0]])
        ]
        notes = notes[
            notes["characters"].cumsum().shift(fill_value=0) < most / (len(indexes) - place)
        ]
        most -= notes["characters"].sum()
        blocks += [places_of(rows, "owner", "characters") for rows in in_blocks(notes)]
    return blocks


def _texts(block: pa.Table) -> pd.DataFrame:
    texts = [text for (text,) in fetch(block)["notes"].to_pylist()]
    return pd.DataFrame({"text": texts, "owner": block["owner"].to_pylist()})


def _from_notes(harvest: partial[pa.Table], block: pa.Table) -> pa.Table:
    return harvest(_texts(block))


def _harvest(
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


def _uses(lexicon: Lexicon, width: int, block: pa.Table) -> pa.Table:
    found = [
        (spot.key, *sides(text, spot.start, spot.end, width), owner)
        for text, owner in _texts(block).itertuples(index=False)
        for spot in lexicon.spots(text)
    ]
    rows = pd.DataFrame(found, columns=["acronym", *PLACE], dtype="str")
    return pa.Table.from_pandas(_some_uses(rows), preserve_index=False)


def _some_uses(uses: pd.DataFrame) -> pd.DataFrame:
    """One from each patient, as notes are copied forward."""
    uses = uses.sort_values(["acronym", *PLACE]).sample(frac=1, random_state=0)
    return uses.drop_duplicates(["acronym", "owner"]).groupby("acronym").head(MOST_USES)


def _knows(settings: ExpanderSettings, work: Location) -> Chunker | None:
    if not isinstance(settings, SharedSettings):
        return None
    import_encoder(settings, work / "vocabulary")
    return Chunker.load(work / "vocabulary")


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
