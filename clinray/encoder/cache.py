"""Encoding each distinct chunk once. Notes are copied forward, an admission comes back with one
more note, and an explanation scores one example many times over."""

import hashlib

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from clinray.encoder.devices import to_device
from clinray.encoder.network import Encoder
from clinray.records.lists import nest, offsets_of, sums_of, unnest

KEY = pa.binary(16)


class Memo:
    """Stands in for the encoder, for one call. `known` is what `by_example` gave before."""

    def __init__(self, encoder: Encoder, known: pa.Table | None) -> None:
        self.encoder = encoder
        self.known_keys = unnest(known["keys"])[0] if known else pa.array([], KEY)
        flat = unnest(known["vectors"])[0].to_numpy() if known else np.empty(0, np.float32)
        self.known_vectors = flat.reshape(-1, encoder.width).copy()

    def __call__(self, chunks: pa.Array) -> Tensor:
        tokens, lengths = unnest(chunks)
        pieces = np.split(tokens.to_numpy(), offsets_of(lengths)[1:])[:-1]
        self.keys = pa.array([hashlib.sha256(piece.data).digest()[:16] for piece in pieces], KEY)
        # Each chunk's first appearance, among the known chunks and then among these.
        everything = pa.concat_arrays([self.known_keys, self.keys])
        codes = everything.dictionary_encode().indices.to_numpy()
        firsts, known = np.unique(codes, return_index=True)[1], len(self.known_keys)
        new = firsts[firsts >= known] - known
        self.tokens_encoded = np.zeros(len(chunks), np.int64)
        self.tokens_encoded[new] = lengths[new]
        device = self.encoder.device
        recalled = to_device(self.known_vectors[firsts[firsts < known]], device)
        distinct = torch.cat([recalled, self.encoder(chunks.take(new))])
        self.vectors = distinct[to_device(codes[known:].astype(np.int64), device)]
        return self.vectors

    def by_example(self, examples: pa.ChunkedArray) -> pa.Table:
        """For the lists of notes that the chunks came from."""
        notes, notes_each = unnest(examples)
        chunks_each = sums_of(unnest(notes)[1], notes_each)
        flat = pa.array(self.vectors.cpu().numpy().ravel())
        return pa.table(
            {
                "keys": nest(self.keys, chunks_each),
                "vectors": nest(flat, chunks_each * self.encoder.width),
                "tokens_encoded": sums_of(self.tokens_encoded, chunks_each),
            }
        )
