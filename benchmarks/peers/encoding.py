"""What people write without clinray. Both loops cut notes into the same chunks as it does.

As a program, it is the peer of `embed`, `score` and `train`. `ray` is the careful loop on Ray Data.

    python benchmarks/peers/encoding.py NOTES.parquet ENCODER OUT stock|careful|ray|train [TOKENS]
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


def cut(
    tokenizer: Any, texts: list[str], length: int = CHUNK_TOKENS
) -> tuple[list[list[int]], list[int]]:
    """The chunks, and the note that each is from."""
    chunks, owners, room = [], [], length - 2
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


def embed(
    tokenizer: Any, model: Any, texts: list[str], careful: bool, length: int = CHUNK_TOKENS
) -> np.ndarray:
    return mean_vectors(tokenizer, model, *cut(tokenizer, texts, length), careful).to_numpy()


def mean_vectors(
    tokenizer: Any, model: Any, chunks: list, owners: Any, careful: bool
) -> pd.DataFrame:
    """The careful loop sorts chunks by length, so that its batches hold little padding."""
    order = np.argsort([-len(chunk) for chunk in chunks]) if careful else np.arange(len(chunks))
    with torch.inference_mode():
        vectors = [
            first_vectors(
                tokenizer, model, [chunks[i] for i in order[start : start + BATCH]]
            ).clone()
            for start in range(0, len(chunks), BATCH)
        ]
    by_chunk = pd.DataFrame(torch.cat(vectors).float().cpu().numpy())
    return by_chunk.groupby(np.array(owners)[order]).mean()


def embed_on_ray(source: str, name: str, out: str) -> None:
    """Tasks tokenize beside one actor for each GPU, or one for all cores."""
    import ray.data

    from clinray.runtime.cluster import connect  # only to keep Ray on this machine

    cluster, tokenizer = connect(), AutoTokenizer.from_pretrained(name)

    def tokenize(notes: pd.DataFrame) -> pd.DataFrame:
        chunks, owners = cut(tokenizer, notes["text"].tolist())
        return pd.DataFrame({"note_id": notes["note_id"].to_numpy()[owners], "chunk": chunks})

    class Model:
        def __init__(self) -> None:
            torch.set_num_threads(cluster.cores_by_node[0])
            self.loaded = load(name)

        def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
            chunks = [list(map(int, chunk)) for chunk in rows["chunk"]]
            means = mean_vectors(*self.loaded, chunks, rows["note_id"].to_numpy(), careful=True)
            return pd.DataFrame({"note_id": means.index, "embedding": list(means.to_numpy())})

    whole = {"batch_size": None, "batch_format": "pandas"}
    notes = ray.data.read_parquet(source).repartition(target_num_rows_per_block=1000)
    pool = ray.data.ActorPoolStrategy(size=max(1, cluster.gpus))
    chunks = notes.map_batches(tokenize, **whole)
    vectors = chunks.map_batches(Model, compute=pool, num_gpus=min(1, cluster.gpus), **whole)
    vectors.write_parquet(out)


def train(notes: pd.DataFrame, name: str) -> None:
    """One epoch in bfloat16, eight notes a step, with a linear head on their chunks."""
    tokenizer, model = load(name, half=False)
    head = torch.nn.Linear(model.config.hidden_size, 2).to(DEVICE)
    optimizer = torch.optim.AdamW(
        [*model.train().parameters(), *head.parameters()], 5e-5, fused=True
    )
    for start in range(0, len(notes), 8):
        batch = notes[start : start + 8]
        chunks, owners = cut(tokenizer, batch["text"].tolist(), 256)
        labels = torch.tensor(batch["label"].to_numpy()[owners], device=DEVICE)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            logits = head(first_vectors(tokenizer, model, chunks))
        torch.nn.functional.cross_entropy(logits.float(), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    source, name, out, kind, *length = sys.argv[1:]
    if kind == "ray":
        embed_on_ray(source, name, out)
    elif kind == "train":
        train(pd.read_parquet(source).query("split == 'train'"), name)
    else:
        notes = pd.read_parquet(source)
        embeddings = embed(
            *load(name), notes["text"].tolist(), kind == "careful", *map(int, length)
        )
        notes[["note_id"]].assign(embedding=list(embeddings)).to_parquet(out)
