"""Teaching the encoder to put a context near the words that are missing from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.acronyms.choices import SENSE
from clinray.acronyms.lesson import Lesson
from clinray.acronyms.settings import SharedSettings
from clinray.acronyms.spotting import context
from clinray.encoder.chunks import Chunker
from clinray.encoder.devices import to_device
from clinray.encoder.network import Encoder
from clinray.records.lists import nest, sums_of, unnest
from clinray.runtime.files import Location
from clinray.runtime.spool import fetch, stow

SCALE = 20  # of a cosine, to make it a logit
GROUP = 128  # pairs, whose phrases are each other's wrong answers
# Senses alone teach too few words, and one with no example then loses to all that have some.
PHRASES_SHARE = 0.55
MOST_REPEATS = 2
WIDTHS = (1 / 3, 1 / 2, 2 / 3, 1)  # of `context_words`


def draw_pairs(settings: SharedSettings, lesson: Lesson) -> pd.DataFrame:
    """`context` and `name`, in random order."""
    random = np.random.default_rng(settings.seed)
    examples = lesson.examples.assign(name=lesson.examples["row"].map(lesson.senses["sense"]))
    examples = examples.drop_duplicates(["before", "after"]).sample(frac=1, random_state=random)
    # Every sense comes once before any comes twice, and plain words come last.
    is_word = examples["row"].map(lesson.senses["role"]) != SENSE
    turn = examples.groupby("row").cumcount() * (1 + is_word)
    examples = pd.concat([examples.iloc[np.argsort(turn, kind="stable")]] * MOST_REPEATS)
    phrases = lesson.phrases.sample(frac=1, random_state=random)
    phrases = phrases[: int(PHRASES_SHARE * settings.pairs)]
    pairs = pd.concat([phrases, examples[: settings.pairs - len(phrases)]])
    pairs = pairs.sample(frac=1, random_state=random)
    widths = np.ceil(random.choice(WIDTHS, len(pairs)) * settings.context_words).astype(int)
    contexts = list(map(context, pairs["before"], pairs["after"], widths))
    return pd.DataFrame({"context": contexts, "name": pairs["name"].str.lower().to_numpy()})


@dataclass(frozen=True, repr=False)
class Cloze:
    """The training problem. A row is a whole group, so the number of workers changes no step."""

    encoder: Location
    dropout: float
    places: pa.Table
    sizes: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, pairs: pd.DataFrame, encoder: Location, dropout: float, work: Location) -> "Cloze":
        texts, answers, counts = [], [], []
        for start in range(0, len(pairs), GROUP):
            group = pairs[start : start + GROUP]
            codes, names = pd.factorize(group["name"])
            texts += [*group["context"], *names]
            answers.append(codes)
            counts.append(len(group) + len(names))
        chunks, each = Chunker.load(encoder).firsts(texts), np.array(counts)
        places = stow(pa.table({"chunks": nest(chunks, each), "answers": answers}), work)
        sizes = sums_of(unnest(chunks)[1], each)
        return cls(encoder, dropout, pa.table(places), sizes, np.zeros(len(each), bool))

    def build(self) -> nn.Module:
        return nn.ModuleDict({"encoder": Encoder(self.encoder, self.dropout)})

    def loss(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        groups, losses = fetch(self.places.take(rows), again=True), []
        for chunks, answers in zip(groups["chunks"], groups["answers"], strict=True):
            vectors = nn.functional.normalize(network.get_submodule("encoder")(chunks.values))
            right = to_device(np.array(answers.values), vectors.device)
            with torch.autocast(vectors.device.type, enabled=False):
                logits = SCALE * vectors[: len(right)] @ vectors[len(right) :].T
            losses.append(nn.functional.cross_entropy(logits, right))
        return torch.stack(losses).sum()
