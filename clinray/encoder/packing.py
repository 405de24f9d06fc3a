"""Sequences laid end to end, with no padding, and attention within each of them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from clinray.encoder.devices import has_flash_attention, to_device
from clinray.records.lists import offsets_of

CUDNN_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
CUDNN_FROM_TOKENS = 32_768
CACHED_SCORES = 2**20  # within a CPU's cache


class Pack:
    """Where the sequences lie. Sort them by length: equal neighbours share one kernel call."""

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths = lengths
        self.device = device

    @cached_property
    def offsets(self) -> Tensor:
        return to_device(offsets_of(self.lengths).astype(np.int32), self.device)

    @cached_property
    def starts(self) -> Tensor:
        return self.offsets[:-1].long()

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """(how many, how long) for each run of equal lengths."""
        runs = np.split(self.lengths, np.flatnonzero(np.diff(self.lengths)) + 1)
        return [(len(run), int(run[0])) for run in runs]

    def split(self, rows: Tensor) -> list[Tensor]:
        """(rows, ...) as one (sequences, length, ...) view for each run."""
        pieces = rows.split([count * length for count, length in self.runs])
        return [piece.unflatten(0, run) for piece, run in zip(pieces, self.runs, strict=True)]

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are (rows, heads, head size). `query` has every row, or each sequence's first."""
        asking = self if len(query) == len(key) else Pack(np.ones_like(self.lengths), self.device)
        if not has_flash_attention(query):
            return self._attend_by_run(asking, query, key, value)
        # cuDNN is the fastest, but plans anew for each shape. Full packs share one shape.
        if len(self.runs) == 1 and len(query) >= CUDNN_FROM_TOKENS and not query.requires_grad:
            with sdpa_kernel(CUDNN_FIRST, set_priority=True):
                return self._attend_by_run(asking, query, key, value)
        from torch.nn.attention.varlen import varlen_attn  # it takes most of a second to import

        longest = int(asking.lengths.max()), int(self.lengths.max())
        attended = varlen_attn(query, key, value, asking.offsets, self.offsets, *longest)
        assert isinstance(attended, Tensor)
        return attended

    def _attend_by_run(self, asking: "Pack", query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if asking is self:
            queries = self.split(query)
        else:
            queries = list(query[:, None].split([count for count, _ in self.runs]))
        attended = [
            _attention(*(x.transpose(1, 2) for x in run)).transpose(1, 2).flatten(0, 1)
            for run in zip(queries, self.split(key), self.split(value), strict=True)
        ]
        return attended[0] if len(attended) == 1 else torch.cat(attended)


def _attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """All are (sequences, heads, length, head size)."""
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return scaled_dot_product_attention(query, key, value)
    # The fused kernel leaves most CPUs' bfloat16 units idle. Plain products are twice as fast.
    at_once = max(1, CACHED_SCORES // (query.shape[2] * key.shape[2]))
    heads = (x.flatten(0, 1).split(at_once) for x in (query * query.shape[-1] ** -0.5, key, value))
    attended = [(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*heads, strict=True)]
    return torch.cat(attended).unflatten(0, query.shape[:2])
