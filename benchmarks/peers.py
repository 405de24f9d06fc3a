"""What people write without clinray. Both loops cut notes into the same chunks as it does.

As a program, it is the peer of `clinray embed`:

    python benchmarks/peers.py NOTES.csv ENCODER OUT.parquet stock|careful
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer

CHUNK_TOKENS = 512
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Large on a GPU, and within the cache on a CPU.
BATCH = 128 if DEVICE.type == "cuda" else 4


def load(name: str, half: bool = DEVICE.type == "cuda") -> tuple[Any, Any]:
    model = AutoModel.from_pretrained(name, dtype=torch.float16 if half else torch.float32)
    return AutoTokenizer.from_pretrained(name), model.to(DEVICE).eval()


def cut(tokenizer: Any, texts: list[str]) -> tuple[list[list[int]], list[int]]:
    """The chunks, and the note that each is from."""
    chunks, owners, room = [], [], CHUNK_TOKENS - 2
    for note, ids in enumerate(tokenizer(texts, add_special_tokens=False, verbose=False).input_ids):
        for start in range(0, len(ids), room):
            chunks.append(
                [tokenizer.cls_token_id, *ids[start : start + room], tokenizer.sep_token_id]
            )
            owners.append(note)
    return chunks, owners


def first_vectors(tokenizer: Any, model: Any, chunks: list[list[int]]) -> torch.Tensor:
    padded = tokenizer.pad({"input_ids": chunks}, return_tensors="pt").to(DEVICE)
    return model(**padded).last_hidden_state[:, 0]


def embed(tokenizer: Any, model: Any, texts: list[str], careful: bool) -> np.ndarray:
    """The careful loop sorts chunks by length, so that its batches hold little padding."""
    chunks, owners = cut(tokenizer, texts)
    order = np.argsort([-len(chunk) for chunk in chunks]) if careful else np.arange(len(chunks))
    with torch.inference_mode():
        vectors = [
            first_vectors(
                tokenizer, model, [chunks[i] for i in order[start : start + BATCH]]
            ).clone()
            for start in range(0, len(chunks), BATCH)
        ]
    by_chunk = pd.DataFrame(torch.cat(vectors).float().cpu().numpy())
    return by_chunk.groupby(np.array(owners)[order]).mean().to_numpy()


if __name__ == "__main__":
    source, name, out, kind = sys.argv[1:]
    notes = pd.read_csv(source, dtype=str)
    embeddings = embed(*load(name), notes["text"].tolist(), careful=kind == "careful")
    notes[["note_id"]].assign(embedding=list(embeddings)).to_parquet(out)
