"""The whole network: notes, events and static fields, each to a vector, then the classes."""

from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.encoder.devices import to_device
from clinray.encoder.network import Encode, Encoder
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
    """The learner gives `encoder`, `top` and `join` each a learning rate.

    Each kind of input also predicts alone. With one loss for all, the events are learnt first and
    leave the slower encoder too little gradient to find anything in the notes.
    """

    def __init__(self, shape: Shape, encoder: Encoder | None) -> None:
        super().__init__()
        self.shape, self.encoder = shape, encoder
        self.top, self.join = nn.ModuleDict(), nn.ModuleDict()
        outputs = shape.targets * shape.classes
        if encoder:
            self.top["notes"] = Hierarchy(encoder.width)
            self.top["notes_alone"] = head = nn.Linear(encoder.width, outputs)
            nn.init.normal_(head.weight, std=INITIAL_SPREAD)
        if "events" in shape.inputs:
            self.join["events"] = Events(len(shape.vocabularies["events"]), shape.event_pooling)
            self.join["events_alone"] = nn.Linear(WIDTH, outputs)
        if "static" in shape.inputs:
            self.join["static"] = Static(len(shape.vocabularies["static"]))
            self.join["static_alone"] = nn.Linear(WIDTH, outputs)
        if len(shape.inputs) > 1:
            if encoder:
                self.top["narrow"] = nn.Linear(encoder.width, WIDTH)
            self.join["mix"] = nn.Linear(len(shape.inputs) * (WIDTH + 1), JOINED_WIDTH)
            self.join["together"] = nn.Linear(JOINED_WIDTH, outputs)

    def start_at(self, log_shares: np.ndarray) -> None:
        """Begin with the classes' frequencies. The weights stay random: from zero, they would
        pass the encoder almost no gradient."""
        for name, bias in self.named_parameters():
            if name.endswith(("_alone.bias", "together.bias")):
                bias.data.copy_(torch.from_numpy(log_shares.ravel()))

    def forward(
        self, features: pa.Table, hidden: np.ndarray | bool = False, encode: Encode | None = None
    ) -> tuple[Tensor, Tensor]:
        """(examples, heads, targets, classes) logits, and whether each head has its input. The
        first head is the answer. `hidden` is (examples, inputs): what that one is not given."""
        kinds, parts = self.shape.inputs, {**self.top, **self.join}
        device = next(self.parameters()).device
        encode = encode or self.encoder
        vectors = {"notes": parts["notes"](encode, features["notes"])} if encode else {}
        with torch.autocast(device.type, enabled=False):
            vectors |= {kind: parts[kind](features[kind]) for kind in kinds if kind != "notes"}
            heads = [parts[f"{kind}_alone"](vectors[kind]) for kind in kinds]
            present = np.ones((len(features), 1), bool)
            if len(kinds) > 1:
                has = np.column_stack([unnest(features[kind])[1] for kind in kinds]) > 0
                given = to_device((has & ~np.asarray(hidden)).astype(np.float32), device)
                heads = [self._together(vectors, heads, given), *heads]
                present = np.hstack([present, has])
        logits = torch.stack(heads, 1).unflatten(2, (self.shape.targets, self.shape.classes))
        return logits, to_device(present, device)

    def _together(self, vectors: dict[str, Tensor], alone: list[Tensor], given: Tensor) -> Tensor:
        """The kinds' evidence added up, and a feed-forward layer's correction to that."""
        if self.encoder:
            vectors = vectors | {"notes": self.top["narrow"](vectors["notes"])}
        seen = [vectors[kind] * given[:, [i]] for i, kind in enumerate(self.shape.inputs)]
        mixed = nn.functional.gelu(self.join["mix"](torch.cat([*seen, given], 1)))
        evidence = torch.stack(alone, 1) - self.join["together"].get_parameter("bias")
        return self.join["together"](mixed) + (evidence * given[..., None]).sum(1)
