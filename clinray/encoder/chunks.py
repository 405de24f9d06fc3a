"""Whole notes, tokenized and cut into chunks. Nothing here imports torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from clinray.encoder.settings import CONFIG, Described
from clinray.records.lists import nest, offsets_of, positions_within, unnest, within_budget
from clinray.runtime.files import Location, stat

TOKENIZER = "tokenizer.json"
# The tokenizer keeps a few hundred bytes a token until its results are dropped.
CHARACTERS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Chunker:
    """Cuts notes for the encoder saved in `folder`."""

    folder: Location
    chunk_tokens: int
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    stamp: str  # of the tokenizer's file

    @classmethod
    def load(cls, folder: Location) -> Self:
        config = Described.read(folder / CONFIG)
        return cls(
            folder,
            config.chunk_tokens,
            config.prefix,
            config.suffix,
            stat(folder / TOKENIZER).stamp,
        )

    @property
    def marks(self) -> int:
        """How many tokens of a chunk are not text."""
        return len(self.prefix) + len(self.suffix)

    def __call__(self, texts: Sequence[str]) -> pa.Array:
        """For each text, a list of chunks; each chunk is a list of token ids."""
        # The tokenizer's own overflow option loses text in some releases, so we cut the ids.
        ids, tokens = self._tokenize(texts)
        room = self.chunk_tokens - self.marks
        counts = np.maximum(1, -(-tokens // room))
        bodies = np.minimum(room, np.repeat(tokens, counts) - room * positions_within(counts))
        offsets = offsets_of(bodies + self.marks)
        marked = np.empty(offsets[-1], np.int32)
        marked[np.repeat(offsets[:-1] + len(self.prefix), bodies) + positions_within(bodies)] = ids
        for place, token in enumerate(self.prefix):
            marked[offsets[:-1] + place] = token
        for place, token in enumerate(self.suffix, -len(self.suffix)):
            marked[offsets[1:] + place] = token
        return nest(nest(pa.array(marked), bodies + self.marks), counts)

    def firsts(self, texts: Sequence[str]) -> pa.Array:
        """One chunk for each text, for those that are short by their nature."""
        chunks, counts = unnest(self(texts))
        return chunks.take(offsets_of(counts)[:-1])

    def knows(self, words: Iterable[str]) -> set[str]:
        """Those that are one token each."""
        tokenizer = _tokenizer(self.folder / TOKENIZER, self.stamp)
        return {w for w in words if len(tokenizer.encode(f" {w}", add_special_tokens=False)) == 1}

    def _tokenize(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        tokenizer = _tokenizer(self.folder / TOKENIZER, self.stamp)
        ids = [np.empty(0, np.int32)]
        tokens: list[int] = []
        for group in within_budget(np.array(list(map(len, texts)), int), CHARACTERS_AT_ONCE):
            batch = [texts[i] for i in group]
            encoded = tokenizer.encode_batch_fast(batch, add_special_tokens=False)
            tokens += map(len, encoded)
            ids.append(np.fromiter(chain.from_iterable(text.ids for text in encoded), np.int32))
        return np.concatenate(ids), np.array(tokens, np.int64)


@lru_cache(maxsize=4)
def _tokenizer(file: Location, _stamp: str) -> Tokenizer:
    tokenizer = Tokenizer.from_buffer(file.read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a note is text
    return tokenizer
