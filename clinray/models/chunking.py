"""Examples as the encoder takes them. Workers that only tokenize import this, and not torch."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from clinray.encoder.chunks import CONFIG, Chunker, nest, offsets_of, positions_within, unnest
from clinray.models.interface import Pace
from clinray.runtime.spool import fetch, stow

MOST_NOTES = 40
CHARACTERS_A_TOKEN = 4
FLOPS_OF_A_CORE = 1e11
FLOPS_OF_A_GPU = 2e14


def chunk_examples(chunker: Chunker, examples: pa.Table) -> pa.Table:
    """The `chunks` of each example's latest notes, their `tokens`, and the older notes' tokens as
    `tokens_dropped`."""
    texts, notes_each = unnest(examples["notes"])
    notes = chunker(texts.to_pylist())
    chunks, chunks_each = unnest(notes)
    tokens = _sums(unnest(chunks)[1], chunks_each)
    kept = positions_within(notes_each) >= np.repeat(notes_each - MOST_NOTES, notes_each)
    return pa.table(
        {
            "chunks": nest(notes.filter(kept), notes_each.clip(max=MOST_NOTES)),
            "tokens": _sums(tokens * kept, notes_each),
            "tokens_dropped": _sums((tokens - chunker.marks * chunks_each) * ~kept, notes_each),
        }
    )


def stow_chunks(chunker: Chunker, folder: Path, block: pa.Table) -> pa.Table:
    """Tokenize once for all epochs. Returns the new places."""
    features = chunk_examples(chunker, fetch(block))
    places = stow(features.select(["chunks"]), folder)
    return pa.table({**places, "number": block["number"], "tokens": features["tokens"]})


def pace_of(encoder: Path) -> Pace:
    config = json.loads((encoder / CONFIG).read_text())
    width = config["width"]
    flops = config["layers"] * (24 * width + 4 * config["chunk_tokens"]) * width
    flops /= CHARACTERS_A_TOKEN
    return Pace(core=FLOPS_OF_A_CORE / flops, gpu=FLOPS_OF_A_GPU / flops)


def _sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.diff(offsets_of(values)[offsets_of(lengths)])
