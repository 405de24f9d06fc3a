"""The hierarchy over an example's notes: tokens to chunks, chunks to notes, notes to one vector."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.encoder.devices import to_device
from clinray.encoder.layers import Layer
from clinray.encoder.network import Encode
from clinray.encoder.packing import Pack
from clinray.records.lists import members_of, offsets_of, positions_within, unnest

HEAD_SIZE = 64
INITIAL_SPREAD = 0.02
# Positions share an embedding by powers of two, so that no note is too long for the table.
POSITION_BANDS = 16


class Level(nn.Module):
    """Joins each group of vectors into one: a transformer layer, then the maximum.

    A mean would drown one telling chunk in a long note. The maximum keeps it.
    """

    def __init__(self, width: int, positions: int = POSITION_BANDS) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(positions, width))
        self.layer = Layer(width, math.gcd(width, max(1, width // HEAD_SIZE)), 2 * width, 1e-5)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=INITIAL_SPREAD)
                nn.init.zeros_(module.bias)

    def forward(
        self, vectors: Tensor, sizes: np.ndarray, positions: np.ndarray, first_only: bool = False
    ) -> Tensor:
        """(members, width) and (groups,) to (groups, width). An empty group gives zeros."""
        joined = vectors.new_zeros(len(sizes), vectors.shape[1])
        if not len(vectors):
            return joined
        device = vectors.device
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        members = members_of(order, sizes, offsets_of(sizes))
        x = (
            vectors[to_device(members, device)]
            + self.positions[to_device(positions[members], device)]
        )
        pack = Pack(sizes[order], device)
        x = self.layer(x, pack, first_only)
        x = x if first_only else torch.cat([run.amax(1) for run in pack.split(x)])
        return joined.index_copy(0, to_device(order, device), x)


class Hierarchy(nn.Module):
    """Everything between the encoder and one vector an example."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.note, self.example = Level(width), Level(width)

    def forward(self, encode: Encode, examples: pa.ChunkedArray) -> Tensor:
        """Lists of notes, each a list of chunks, to (examples, width)."""
        notes, notes_each = unnest(examples)
        chunks, chunks_each = unnest(notes)
        vectors = encode(chunks)
        # All above the encoder is a sliver of the work, so it keeps full precision.
        with torch.autocast(vectors.device.type, enabled=False):
            by_note = self.note(
                self.norm(vectors), chunks_each, _bands(positions_within(chunks_each))
            )
            return self.example(by_note, notes_each, _bands(counted_back(notes_each)))


def counted_back(lengths: np.ndarray) -> np.ndarray:
    """How many items follow each one in its list."""
    return np.repeat(lengths - 1, lengths) - positions_within(lengths)


def _bands(positions: np.ndarray) -> np.ndarray:
    return np.ceil(np.log2(positions + 1)).clip(max=POSITION_BANDS - 1).astype(np.int64)
