"""The published BERT classifier on [CLS]. The acronyms share one encoder, and each has a head."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.acronyms.choices import NEVER, Choices
from clinray.acronyms.lesson import ENCODER, Lesson, published_training_set
from clinray.acronyms.settings import BertSettings
from clinray.acronyms.spotting import contexts_of
from clinray.encoder.chunks import Chunker
from clinray.encoder.devices import to_device
from clinray.encoder.network import Encoder
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.texts import TextEncoder
from clinray.records.lists import unnest
from clinray.runtime.files import Location
from clinray.runtime.spool import fetch, stow
from clinray.training.launch import fine_tune


class Bert:
    def __init__(self, folder: Location) -> None:
        self.encode = TextEncoder(folder / ENCODER)

    @staticmethod
    def fit(settings: BertSettings, lesson: Lesson, folder: Location) -> Choices:
        start = import_encoder(settings, folder / ENCODER)
        rows = published_training_set(lesson, settings.equal_classes, settings.seed)
        contexts = contexts_of(rows, settings.context_words)
        chunks = Chunker.load(folder / ENCODER).firsts(contexts)
        taught = lesson.senses.index.isin(rows["row"])
        problem = Senses(
            encoder=folder / ENCODER,
            dropout=settings.dropout,
            places=pa.table(stow(pa.table({"chunk": chunks}), lesson.work)),
            sizes=unnest(chunks)[1],
            labels=rows["row"].to_numpy(np.int64),
            acronyms=np.where(taught, pd.factorize(lesson.senses["acronym"])[0], -1),
            held_out=np.zeros(len(rows), bool),
        )
        kept = lesson.checkpoints and lesson.checkpoints / start
        head = fine_tune(problem, settings, problem.encoder, kept, lesson.on_curves)
        bias = np.where(taught, head["top.bias"].numpy(), NEVER)
        slopes = head["top.weight"].numpy() * taught[:, None]
        return Choices(lesson.senses.assign(bias=bias), slopes)

    def features(self, contexts: Sequence[str]) -> np.ndarray:
        return self.encode(contexts)

    def weights_of(self, senses: Sequence[str]) -> None:
        return None


@dataclass(frozen=True, repr=False)
class Senses:
    """The training problem: cross-entropy among the senses of each context's own acronym."""

    encoder: Location
    dropout: float
    places: pa.Table
    sizes: np.ndarray
    labels: np.ndarray
    acronyms: np.ndarray  # of each sense
    held_out: np.ndarray

    def build(self) -> nn.Module:
        encoder = Encoder(self.encoder, self.dropout)
        return nn.ModuleDict(
            {"encoder": encoder, "top": nn.Linear(encoder.width, len(self.acronyms))}
        )

    def loss(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        encoder, top = network.children()
        logits = top(encoder(fetch(self.places.take(rows), again=True)["chunk"].combine_chunks()))
        labels = self.labels[rows]
        foreign = to_device(self.acronyms[labels, None] != self.acronyms, logits.device)
        logits = logits.float().masked_fill(foreign, -torch.inf)
        return nn.functional.cross_entropy(
            logits, to_device(labels, logits.device), reduction="sum"
        )
