"""The whole network: notes, events and static fields, each to a vector, then the classes."""

from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.encoder.devices import to_device
from clinray.encoder.network import Encoder
from clinray.models.hierarchy import INITIAL_SPREAD, Hierarchy, Level, counted_back
from clinray.models.tokens import LATEST
from clinray.records.lists import offsets_of, positions_within, unnest
from clinray.runtime.settings import Settings

WIDTH = 50  # of each kind of input
JOINED_WIDTH = 128


class Shape(Settings):
    inputs: tuple[str, ...]
    vocabularies: dict[str, list[str]]
    targets: int
    classes: int
    event_pooling: Literal["max", "start"]


class Events(nn.Module):
    """The sequence between a start and an end token, through one transformer layer."""

    def __init__(self, known: int, pooling: str) -> None:
        super().__init__()
        self.start, self.end, self.first_only = known + 1, known + 2, pooling == "start"
        self.names = nn.Embedding(known + 3, WIDTH)
        self.level = Level(WIDTH, LATEST["events"] + 2)

    def forward(self, examples: pa.ChunkedArray) -> Tensor:
        events, lengths = unnest(examples)
        offsets = offsets_of(lengths + 2)
        marked = np.full(offsets[-1], self.end)
        marked[offsets[:-1]] = self.start
        marked[np.repeat(offsets[:-1] + 1, lengths) + positions_within(lengths)] = events.to_numpy()
        vectors = self.names(to_device(marked, self.names.weight.device))
        return self.level(vectors, lengths + 2, counted_back(lengths + 2), self.first_only)


class Static(nn.Module):
    """One-hot values through a feed-forward layer, which is a sum of embeddings."""

    def __init__(self, known: int) -> None:
        super().__init__()
        self.values = nn.EmbeddingBag(known + 1, WIDTH, mode="sum")
        nn.init.normal_(self.values.weight, std=0.5)

    def forward(self, examples: pa.ChunkedArray) -> Tensor:
        values, lengths = unnest(examples)
        arrays = values.to_numpy().astype(np.int64), offsets_of(lengths)[:-1]
        return nn.functional.gelu(
            self.values(*(to_device(a, self.values.weight.device) for a in arrays))
        )


class Network(nn.Module):
    """The learner gives `encoder`, `top` and `join` each a learning rate."""

    def __init__(self, shape: Shape, encoder: Encoder | None) -> None:
        super().__init__()
        self.shape, self.encoder = shape, encoder
        self.top, self.join = nn.ModuleDict(), nn.ModuleDict()
        outputs = shape.targets * shape.classes
        if encoder:
            self.top["notes"] = Hierarchy(encoder.width)
            self.top["out"] = out = nn.Linear(encoder.width, outputs if self.notes_only else WIDTH)
            nn.init.normal_(out.weight, std=INITIAL_SPREAD)
        if "events" in shape.inputs:
            self.join["events"] = Events(len(shape.vocabularies["events"]), shape.event_pooling)
        if "static" in shape.inputs:
            self.join["static"] = Static(len(shape.vocabularies["static"]))
        if not self.notes_only:
            self.join["mix"] = nn.Linear(len(shape.inputs) * (WIDTH + 1), JOINED_WIDTH)
            self.join["out"] = nn.Linear(JOINED_WIDTH, outputs)

    @property
    def notes_only(self) -> bool:
        return self.shape.inputs == ("notes",)

    def start_at(self, log_shares: np.ndarray) -> None:
        """Begin with the classes' frequencies. The weights stay random: from zero, they would
        pass the encoder almost no gradient."""
        last = (self.top if self.notes_only else self.join).get_parameter("out.bias")
        last.data.copy_(torch.from_numpy(log_shares.ravel()))

    def forward(self, features: pa.Table, hidden: np.ndarray | bool = False) -> Tensor:
        """(examples, targets, classes) logits. `hidden` is (examples, inputs): what to treat as
        missing."""
        notes = self.top["notes"](self.encoder, features["notes"]) if self.encoder else None
        device = next(self.parameters()).device
        with torch.autocast(device.type, enabled=False):
            vectors = {
                kind: part(features[kind])
                for kind, part in self.join.items()
                if kind in self.shape.inputs
            }
            if notes is not None:
                vectors["notes"] = self.top["out"](notes)
            if self.notes_only:
                logits = vectors["notes"]
            else:
                counts = np.column_stack([unnest(features[kind])[1] for kind in self.shape.inputs])
                there = to_device(((counts > 0) & ~np.asarray(hidden)).astype(np.float32), device)
                parts = [vectors[kind] * there[:, [i]] for i, kind in enumerate(self.shape.inputs)]
                mixed = nn.functional.gelu(self.join["mix"](torch.cat([*parts, there], 1)))
                logits = self.join["out"](mixed)
        return logits.unflatten(1, (self.shape.targets, self.shape.classes))
