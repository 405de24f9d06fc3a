"""Dropout that follows the token, not its place in a batch.

Each token takes its masks from a fixed table, at a row given by the step's seed, its chunk and
its position. So any number of workers take the same step, and a look-up replaces the random
draws that are slow on a CPU.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from clinray.records.lists import offsets_of, positions_within

TABLE_ROWS = 8191
MOST_SITES = 128


def mask_rows(ids: np.ndarray, lengths: np.ndarray, seed: int) -> np.ndarray:
    """Each token's first row in the table. Its n-th mask is n rows further on."""
    positions = positions_within(lengths).astype(np.uint64)
    tokens = _scramble(ids.astype(np.uint64) << np.uint64(20) | positions)
    chunks = _scramble(np.add.reduceat(tokens, offsets_of(lengths)[:-1]) + np.uint64(seed))
    return (_scramble(np.repeat(chunks, lengths) + positions) % TABLE_ROWS).astype(np.int64)


@cache
def mask_table(width: int, rate: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    draws = np.random.default_rng(0).random((TABLE_ROWS + MOST_SITES, width), np.float32)
    return torch.from_numpy((draws >= rate) / (1 - rate)).to(device, dtype)


def _scramble(x: np.ndarray) -> np.ndarray:
    for _ in range(2):
        x = (x ^ (x >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(29))
