"""Examples as the networks take them. Workers that only tokenize import this, and not torch."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clinray.encoder.chunks import Chunker
from clinray.records.lists import keep_items, positions_within, sums_of, unnest
from clinray.records.schemas import TEXT
from clinray.runtime.files import Location
from clinray.runtime.spool import fetch, stow

LATEST = {"notes": 40, "events": 150}


@dataclass(frozen=True, repr=False)
class Tokens:
    """`vocabularies` are for events and static values. Number 0 is any that is not in them."""

    chunker: Chunker | None
    vocabularies: dict[str, list[str]]

    def __call__(self, examples: pa.Table) -> pa.Table:
        """A column for each kind of input: notes as lists of chunks, the others as numbers. Also
        each example's `tokens`, and as `tokens_dropped` those of all but its latest notes and
        events."""
        columns = {}
        read, dropped = np.ones(len(examples), np.int64), np.zeros(len(examples), np.int64)
        for kind in ["notes"] * bool(self.chunker) + list(self.vocabularies):
            items, each = unnest(examples[kind])
            numbers, tokens = self._notes(items) if kind == "notes" else self._names(items, kind)
            oldest = each - LATEST.get(kind, each)
            kept = positions_within(each) >= np.repeat(oldest, each)
            columns[kind] = keep_items(numbers, each, kept)
            read += sums_of(tokens * kept, each)
            dropped += sums_of(tokens * ~kept, each)
        return pa.table({**columns, "tokens": read, "tokens_dropped": dropped})

    def _notes(self, texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
        assert self.chunker is not None
        encoded = texts.dictionary_encode()
        notes = self.chunker(encoded.dictionary.to_pylist()).take(encoded.indices)
        chunks, chunks_each = unnest(notes)
        return notes, sums_of(unnest(chunks)[1] - self.chunker.marks, chunks_each)

    def _names(self, names: pa.Array, kind: str) -> tuple[pa.Array, np.ndarray]:
        places = pc.index_in(names, pa.array(self.vocabularies[kind], TEXT)).fill_null(-1)
        return pc.add(places, 1), np.ones(len(names), np.int64)


def stow_tokens(tokens: Tokens, folder: Location, block: pa.Table) -> pa.Table:
    """Tokenize once for all epochs. Returns the new places."""
    features = tokens(fetch(block))
    places = stow(features, folder)
    return pa.table({**places, "number": block["number"], "tokens": features["tokens"]})
