"""The one encoder: any number of chunks in, one vector each out, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from clinray.encoder import devices
from clinray.encoder.bert import BertShape, PackedBert
from clinray.encoder.layers import Layer
from clinray.encoder.plain import PlainEncoder
from clinray.encoder.settings import CONFIG, Described
from clinray.records.lists import (
    members_of,
    offsets_of,
    unnest,
    within_budget,
    within_padded_budget,
)
from clinray.runtime.files import Location, on_disk

Encode = Callable[[pa.Array], Tensor]

WEIGHTS = "weights.safetensors"
# What a layer keeps for the backward pass, for each token and unit of width, in full precision.
ACTIVATION_BYTES = 80
# Compiling takes seconds, which a short job would never win back.
FUSE_AFTER_TOKENS = 10_000_000


def load_weights(file: Location) -> dict[str, Tensor]:
    with on_disk(file) as local:
        return load_file(local)


def save_weights(weights: Mapping[str, Tensor], file: Location) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    uses = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    for name, tensor in tensors.items():
        if uses[tensor.untyped_storage().data_ptr()] > 1:  # safetensors refuses tied weights
            tensors[name] = tensor.clone()
    file.write_bytes(save(tensors))  # `save_file` would let only its owner read it


class Encoder(nn.Module):
    def __init__(self, folder: Location, dropout: float = 0.0) -> None:
        """Load the encoder that `import_encoder` or training saved in `folder`."""
        super().__init__()
        config = Described.read(folder / CONFIG)
        self.width, self.depth = config.width, config.layers
        self.mixed = config.precision != "full"
        self.body: nn.Module
        if config.bert:
            with torch.device("meta"):
                self.body = PackedBert(BertShape(**config.bert), config.pooling, dropout)
        else:
            assert config.transformers
            self.body = PlainEncoder(config.transformers, config.pooling)
        self.body.load_state_dict(load_weights(folder / WEIGHTS), assign=bool(config.bert))
        self.tokens_seen = 0
        self.eval()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def training_tokens(self) -> int:
        return devices.training_tokens(self.device, ACTIVATION_BYTES * self.width * self.depth)

    @classmethod
    def for_inference(cls, folder: Location, reduced: bool = False) -> Self:
        """On the best device there is. That is in float16 if it is a GPU, or in bfloat16 if
        `reduced`."""
        encoder = cls(folder).to(devices.best_device())
        if not isinstance(encoder.body, PackedBert):
            return encoder
        if reduced:
            return encoder.bfloat16()
        return encoder.half() if encoder.mixed and encoder.device.type == "cuda" else encoder

    def forward(self, chunks: pa.Array) -> Tensor:
        """Lists of token ids to (chunks, width), in full precision."""
        tokens, lengths = unnest(chunks)
        ids, offsets = tokens.to_numpy(), offsets_of(lengths)
        self._fuse_once_it_pays(len(ids))
        order = np.argsort(-lengths, kind="stable")
        budget = devices.pack_tokens(self.device)
        recompute = False
        if torch.is_grad_enabled():
            budget = min(budget, self.training_tokens)
            # Too long to hold: keep only the vectors, and run each pack again on the way back.
            recompute = len(ids) > self.training_tokens
        vectors = [torch.empty(0, self.width, device=self.device)]
        packs = within_padded_budget if isinstance(self.body, PlainEncoder) else within_budget
        for group in packs(lengths[order], budget):
            pack = ids[members_of(order[group], lengths, offsets)], lengths[order[group]]
            if recompute:
                # The tensor tells `checkpoint` whose random state to restore.
                marker = torch.empty(0, device=self.device)
                vectors.append(checkpoint(self._encode, *pack, marker, use_reentrant=False))
            else:
                vectors.append(self._encode(*pack))
        return torch.cat(vectors)[devices.to_device(np.argsort(order), self.device)]

    def _fuse_once_it_pays(self, tokens: int) -> None:
        before, self.tokens_seen = self.tokens_seen, self.tokens_seen + tokens
        if self.device.type == "cuda" and before <= FUSE_AFTER_TOKENS < self.tokens_seen:
            for layer in self.modules():
                if isinstance(layer, Layer):
                    layer.fuse()

    def _encode(self, ids: np.ndarray, lengths: np.ndarray, *_: Tensor) -> Tensor:
        plain = isinstance(self.body, PlainEncoder) and not self.training
        # Not float16: some architectures overflow in it.
        if plain and self.mixed and devices.is_ampere_or_newer(self.device):
            with devices.autocast(self.device, torch.bfloat16):
                return self.body(ids, lengths)
        return self.body(ids, lengths)
