"""The hierarchical network: tokens to chunks, chunks to notes, notes to the example."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.encoder.chunks import members_of, offsets_of, positions_within, unnest
from clinray.encoder.devices import to_device
from clinray.encoder.layers import Layer
from clinray.encoder.network import Encoder
from clinray.encoder.packing import Pack

HEAD_SIZE = 64
INITIAL_SPREAD = 0.02
# Positions share an embedding by powers of two, so that no note is too long for the table.
POSITION_BANDS = 16


class Level(nn.Module):
    """Joins each group of vectors into one: a transformer layer, then the maximum.

    A mean would drown one telling chunk in a long note. The maximum keeps it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(POSITION_BANDS, width))
        self.layer = Layer(width, math.gcd(width, max(1, width // HEAD_SIZE)), 2 * width, 1e-5)

    def forward(self, vectors: Tensor, sizes: np.ndarray, positions: np.ndarray) -> Tensor:
        """(members, width) and (groups,) to (groups, width)."""
        device = vectors.device
        order = np.argsort(-sizes, kind="stable")
        members = members_of(order, sizes, offsets_of(sizes))
        bands = np.ceil(np.log2(positions[members] + 1)).clip(max=POSITION_BANDS - 1)
        x = vectors[to_device(members, device)]
        x = x + self.positions[to_device(bands.astype(np.int64), device)]
        pack = Pack(sizes[order], device)
        joined = torch.cat([run.amax(1) for run in pack.split(self.layer(x, pack))])
        return joined[to_device(np.argsort(order), device)]


class Top(nn.Module):
    """Everything above the encoder."""

    def __init__(self, width: int, n_classes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.note, self.example = Level(width), Level(width)
        self.classify = nn.Linear(width, n_classes)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=INITIAL_SPREAD)
                nn.init.zeros_(module.bias)

    def forward(self, chunks: Tensor, chunks_each: np.ndarray, notes_each: np.ndarray) -> Tensor:
        notes = self.note(self.norm(chunks), chunks_each, positions_within(chunks_each))
        notes_ago = np.repeat(notes_each - 1, notes_each) - positions_within(notes_each)
        return self.classify(self.example(notes, notes_each, notes_ago))


class Hierarchy(nn.Module):
    def __init__(self, encoder: Encoder, n_classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.top = Top(encoder.width, n_classes)

    def forward(self, examples: pa.ChunkedArray) -> Tensor:
        """Lists of notes, each a list of chunks, to (examples, classes) logits."""
        notes, notes_each = unnest(examples)
        chunks, chunks_each = unnest(notes)
        vectors = self.encoder(chunks)
        # The top is a sliver of the work, so it keeps full precision.
        with torch.autocast(vectors.device.type, enabled=False):
            return self.top(vectors, chunks_each, notes_each)
