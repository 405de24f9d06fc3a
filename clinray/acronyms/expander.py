"""A trained expander in its folder: from notes to each acronym's sense."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from safetensors.numpy import load, save
from scipy import sparse

from clinray.acronyms.choices import NEVER, NONE, SENSE, Choices
from clinray.acronyms.definitions import find_definitions
from clinray.acronyms.inventories import LISTED, find_sense
from clinray.acronyms.lesson import Reader, reader_class
from clinray.acronyms.spotting import Lexicon, context, key_of, sides
from clinray.acronyms.uses import singular
from clinray.acronyms.wordings import reworded, sense_key
from clinray.decisions.policy import Policy
from clinray.records.lists import table_of
from clinray.runtime.files import Location, open_parquet, parquet_bytes
from clinray.runtime.settings import Settings

CONFIG, SENSES, WEIGHTS = "expander.json", "senses.parquet", "senses.safetensors"
NONE_PRIOR = 0.05
Defined = tuple[int, str, bool]  # where, the sense, and whether it is an aside
USES = pa.schema(
    [
        *((name, pa.int64()) for name in ("note", "start", "end")),
        *((name, pa.string()) for name in ("acronym", "key", "defined", "context")),
        ("aside", pa.bool_()),  # the definition may be a remark, as in "DM (diet managed)"
    ]
)
EXPANSIONS = pa.schema(
    [
        ("note_id", pa.string()),
        *map(USES.field, ("start", "end", "acronym")),
        ("sense", pa.string()),
        ("probability", pa.float64()),
        ("needs_review", pa.bool_()),
    ]
)


class Config(Settings):
    kind: str
    context_words: int
    lexicon: Lexicon
    policy: Policy  # over two classes: the guess is wrong, or right


class Expander:
    """With `only`, a table from `read_senses`, those are all the acronyms and senses."""

    def __init__(self, folder: Location, only: pd.DataFrame | None = None) -> None:
        self.folder, self.only = folder, only
        self.config = Config.read(folder / CONFIG)
        self.lexicon = self.config.lexicon
        if only is not None:
            self.lexicon = self.lexicon.of_only(frozenset(only["acronym"]))

    @staticmethod
    def save(folder: Location, config: Config, choices: Choices) -> None:
        weights = choices.weights
        parts = ("data", "indices", "indptr", "shape") if sparse.issparse(weights) else ()
        tensors = {part: np.array(getattr(weights, part)) for part in parts} or {"dense": weights}
        (folder / WEIGHTS).write_bytes(save(tensors))
        table = pa.Table.from_pandas(choices.senses, preserve_index=False)
        (folder / SENSES).write_bytes(parquet_bytes(table))
        (folder / CONFIG).write_bytes(config.model_dump_json().encode())

    @cached_property
    def reader(self) -> Reader:
        return reader_class(self.config.kind)(self.folder)

    @cached_property
    def choices(self) -> Choices:
        saved = load((self.folder / WEIGHTS).read_bytes())
        if (weights := saved.get("dense")) is None:
            parts = saved["data"], saved["indices"], saved["indptr"]
            weights = sparse.csr_array(parts, tuple(saved["shape"]))
        choices = Choices(open_parquet(self.folder / SENSES).read().to_pandas(), weights)
        return choices if self.only is None else self._restricted(choices, self.only)

    def __call__(self, texts: Sequence[str]) -> pd.DataFrame:
        return self.decide(self.find(texts))

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if k not in ("reader", "choices")}

    def find(self, texts: Sequence[str]) -> pd.DataFrame:
        """USES. `note` is a place in `texts`, and `defined` the sense that it gives, or ''."""
        rows = []
        for note, text in enumerate(texts):
            definitions = self._definitions(text)
            for start, end, key in self.lexicon.spots(text, frozenset(definitions)):
                rows.append(self._use(note, text, start, end, key, definitions.get(key, [])))
        return table_of(rows, USES).to_pandas()

    def at(self, texts: Sequence[str], starts: Sequence[int], ends: Sequence[int]) -> pd.DataFrame:
        """As `find`, for one given place in each text. Unknown acronyms are left out."""
        rows = []
        for note, (text, start, end) in enumerate(zip(texts, starts, ends, strict=True)):
            definitions, form = self._definitions(text), text[start:end]
            keys = key_of(form), key_of(singular(form)), key_of(form).removesuffix("s")
            for key in [k for k in keys if k in definitions or k in self.lexicon.acronyms][:1]:
                rows.append(self._use(note, text, start, end, key, definitions.get(key, [])))
        return table_of(rows, USES).to_pandas()

    def decide(self, uses: pd.DataFrame, keep_words: bool = False) -> pd.DataFrame:
        """`uses` with `sense`, `probability` and `needs_review`, but for the plain words."""
        uses = uses.assign(
            sense=uses["defined"], probability=1.0, needs_review=False, is_word=False
        )
        for (key, sense), rows in uses[uses["aside"]].groupby(["key", "defined"]):
            senses = self.choices.senses
            listed = senses["sense"][senses["acronym"] == key].map(sense_key)
            if len(listed) and not any(reworded(sense_key(sense), other) for other in listed):
                uses.loc[rows.index, ["probability", "needs_review"]] = 0.5, True
        if len(asked := uses[uses["defined"] == ""]):
            codes, contexts = pd.factorize(asked["context"])
            features = self.reader.features(contexts.tolist())[codes]
            guesses = self.choices.guess(features, asked["key"])
            raw, policy = as_two_classes(guesses["confidence"]), self.config.policy
            answers = {
                "sense": self.choices.senses["sense"].to_numpy()[guesses["row"]],
                "probability": policy.calibrator(raw)[:, 1],
                "needs_review": policy.decide(raw) != 1,
                "is_word": guesses["is_word"].to_numpy(),
            }
            for name, values in answers.items():
                uses.loc[asked.index, name] = values
        return uses if keep_words else uses[~uses["is_word"]]

    def _use(
        self, note: int, text: str, start: int, end: int, key: str, own: list[Defined]
    ) -> tuple:
        place, words = (note, start, end, text[start:end], key), self.config.context_words
        if not own:
            return *place, "", context(*sides(text, start, end, words), words), False
        # The latest definition so far, or else the first.
        _, sense, aside = own[max(0, bisect_right(own, start, key=lambda found: found[0]) - 1)]
        return *place, sense, "", aside

    def _definitions(self, text: str) -> dict[str, list[Defined]]:
        found = defaultdict(list)
        for acronym, written, start, _ in find_definitions(text):
            key, sense = key_of(singular(acronym)), " ".join(written.split())
            if self.only is not None:
                if key not in self.lexicon.acronyms:
                    continue
                listed = self.only["sense"][self.only["acronym"] == key]
                sense = listed.get(find_sense(sense, listed), sense)
            found[key].append(
                (start, sense, written.islower() and text.startswith(f"{acronym} ", start))
            )
        return found

    def _restricted(self, known: Choices, only: pd.DataFrame) -> Choices:
        """A sense that the model knows keeps what it has learnt. Another starts from its name."""
        only = only.drop_duplicates(["acronym", "sense"])
        theirs = known.senses[known.senses["acronym"].isin(only["acronym"])]
        by_acronym = dict(iter(theirs[theirs["role"] == SENSE].groupby("acronym")["sense"]))
        found = [
            find_sense(sense, by_acronym[acronym]) if acronym in by_acronym else None
            for acronym, sense in zip(only["acronym"], only["sense"], strict=True)
        ]
        rows = only.assign(row=pd.array(found, "Int64"))
        is_new = rows["row"].isna() | rows["row"].duplicated()
        old, new = rows[~is_new], rows[is_new]
        kept = pd.concat([theirs.loc[old["row"]], theirs[theirs["role"] != SENSE]])
        kept.iloc[: len(old), kept.columns.get_loc("sense")] = old["sense"].to_numpy()
        strangers = new[~new["acronym"].isin(by_acronym)].drop_duplicates("acronym")
        added = [
            new.assign(role=SENSE, bias=np.log(LISTED)),
            strangers.assign(role=NONE, bias=np.log(NONE_PRIOR)),
        ]
        named = self.reader.weights_of(new["sense"].tolist())
        if named is None:
            added[0]["bias"] = 2 * NEVER
        blank = len(strangers) + len(new) * (named is None), known.weights.shape[1]
        if sparse.issparse(known.weights):
            weights = sparse.vstack([known.weights[kept.index], sparse.csr_array(blank)], "csr")
        else:
            parts = known.weights[kept.index], named, np.zeros(blank, np.float32)
            weights = np.vstack([part for part in parts if part is not None])
        return Choices(pd.concat([kept, *added], ignore_index=True), weights)


def as_two_classes(confidence: pd.Series) -> np.ndarray:
    return np.column_stack([1 - confidence, confidence])
