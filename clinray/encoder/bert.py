"""The BERT family over packed chunks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from clinray.encoder.devices import to_device
from clinray.encoder.dropout import MOST_SITES, mask_rows, mask_table
from clinray.encoder.layers import Layer
from clinray.encoder.packing import Pack
from clinray.encoder.settings import Pooling
from clinray.records.lists import positions_within

# These count positions from just past the padding token's id.
ROBERTAS = ("roberta", "xlm-roberta", "camembert")
FAMILY = ("bert", "distilbert", *ROBERTAS)
RENAMES = {
    r"embeddings\.word_embeddings": "words",
    r"embeddings\.position_embeddings": "positions",
    r"embeddings\.token_type_embeddings": "types",
    r"embeddings\.LayerNorm": "norm",
    r"(encoder|transformer)\.layer\.": "layers.",
    r"attention\.(self\.query|q_lin)": "q",
    r"attention\.(self\.key|k_lin)": "k",
    r"attention\.(self\.value|v_lin)": "v",
    r"attention\.(output\.dense|out_lin)": "mix",
    r"attention\.output\.LayerNorm|sa_layer_norm": "mix_norm",
    r"intermediate\.dense|ffn\.lin1": "up",
    r"output\.dense|ffn\.lin2": "down",
    r"output\.LayerNorm|output_layer_norm": "down_norm",
}


@dataclass(frozen=True)
class BertShape:
    vocabulary: int
    positions: int
    first_position: int
    types: int
    width: int
    inner_width: int
    heads: int
    layers: int
    eps: float

    @classmethod
    def of(cls, config: Any) -> Self | None:
        """The shape of a transformers config, or None if this code does not compute its model."""
        fits = (
            config.model_type in FAMILY
            and getattr(config, "hidden_act", getattr(config, "activation", None)) == "gelu"
            and getattr(config, "position_embedding_type", "absolute") == "absolute"
            and not getattr(config, "is_decoder", False)
            and 2 * config.num_hidden_layers < MOST_SITES
        )
        if not fits:
            return None
        return cls(
            vocabulary=config.vocab_size,
            positions=config.max_position_embeddings,
            first_position=config.pad_token_id + 1 if config.model_type in ROBERTAS else 0,
            types=getattr(config, "type_vocab_size", 0),
            width=config.hidden_size,
            inner_width=getattr(config, "intermediate_size", None) or config.hidden_dim,
            heads=config.num_attention_heads,
            layers=config.num_hidden_layers,
            eps=getattr(config, "layer_norm_eps", 1e-12),
        )


def from_transformers(theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Tensors under our names, with query, key and value joined into one product."""
    ours = {}
    for name, tensor in theirs.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith("pooler."):
            ours[name] = tensor
    for name in [name for name in ours if ".q." in name]:
        three = [ours.pop(name.replace(".q.", f".{part}.")) for part in "qkv"]
        ours[name.replace(".q.", ".qkv.")] = torch.cat(three)
    return ours


class PackedBert(nn.Module):
    def __init__(self, shape: BertShape, pooling: Pooling, dropout: float) -> None:
        super().__init__()
        self.shape, self.pooling, self.dropout = shape, pooling, dropout
        # Sparse: a dense gradient would be the size of the vocabulary, for every pack.
        self.words = _embedding(shape.vocabulary, shape.width, sparse=True)
        self.positions = _embedding(shape.positions, shape.width)
        self.types = _embedding(shape.types, shape.width) if shape.types else None
        self.norm = nn.LayerNorm(shape.width, shape.eps)
        self.layers = nn.ModuleList(
            Layer(shape.width, shape.heads, shape.inner_width, shape.eps)
            for _ in range(shape.layers)
        )

    def forward(self, ids: np.ndarray, lengths: np.ndarray) -> Tensor:
        """(tokens,) and (chunks,) to (chunks, width)."""
        device = self.words.weight.device
        pack = Pack(lengths, device)
        positions = self.positions.weight[self.shape.first_position :]
        if self.types is not None:
            positions = positions + self.types.weight[0]
        x = self.words(to_device(ids, device))
        x = x + nn.functional.embedding(to_device(positions_within(lengths), device), positions)
        x = self.norm(x)
        if torch.is_autocast_enabled(device.type):
            x = x.to(torch.get_autocast_dtype(device.type))

        dropping = self.training and self.dropout > 0
        if dropping:
            table = mask_table(self.shape.width, self.dropout, x.dtype, device)
            rows = to_device(mask_rows(ids, lengths, torch.initial_seed()), device)
            x = x * table.index_select(0, rows)
        for depth, layer in enumerate(self.layers, 1):
            first_only = self.pooling == "cls" and depth == len(self.layers)
            if dropping:
                rows = rows[pack.starts] if first_only else rows
                kept = [table[site:].index_select(0, rows) for site in (2 * depth - 1, 2 * depth)]
                x = layer(x, pack, first_only, kept)
            else:
                x = layer(x, pack, first_only)
        if self.pooling == "cls":
            return x.float()
        return torch.cat([run.mean(1, dtype=torch.float32) for run in pack.split(x)])


def _embedding(rows: int, width: int, sparse: bool = False) -> nn.Embedding:
    """Left unfilled, as weights are always loaded. A random fill imports torch's compiler."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False, sparse=sparse)
