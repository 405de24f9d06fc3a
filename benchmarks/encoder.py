"""The encoder beside transformers, on a GPU if there is one: encoding from text, and training.

python benchmarks/encoder.py NOTES --encoder google-bert/bert-base-cased --notes 30
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
import typer
from harness import race, sample_notes, show
from peers import encoding as peers

from clinray.encoder import devices
from clinray.encoder.layers import linear
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import EncoderSettings
from clinray.models.embedding import Embedder
from clinray.models.hierarchical import Classification
from clinray.models.multimodal import Shape
from clinray.pipelines.inference import LARGEST_BLOCK
from clinray.records.lists import within_budget
from clinray.runtime.spool import stow
from clinray.runtime.stages import through_model
from clinray.training.learner import Learner
from clinray.training.settings import TrainingSettings

ON_GPU = peers.DEVICE.type == "cuda"


def main(
    source: Path,
    encoder: str = "google-bert/bert-base-cased",
    notes: int = 20_000 if ON_GPU else 30,
    batch_size: int = 32 if ON_GPU else 8,
    rounds: int = 3,
) -> None:
    texts = sample_notes(source, notes)["text"].tolist()
    with TemporaryDirectory() as work:
        folder = Path(work, "encoder")
        import_encoder(EncoderSettings(encoder=encoder), folder)
        encoding(Embedder(folder), encoder, texts, rounds)
        steps = 500 if ON_GPU else 2
        training(Embedder(folder), encoder, texts[: steps * batch_size], batch_size, rounds)


def encoding(embedder: Embedder, name: str, texts: list[str], rounds: int) -> None:
    examples = pa.table({"notes": [[text] for text in texts]})
    groups = within_budget(np.array(list(map(len, texts))), LARGEST_BLOCK)
    blocks = [examples.take(rows) for rows in groups]

    def ours() -> np.ndarray:
        stages = embedder.prepare, embedder.predict
        return np.concatenate(list(through_model(*stages, blocks, on_ray=False, is_network=True)))

    tokenizer, model = peers.load(name)
    contenders: dict[str, Callable[[], object]] = {
        "clinray": ours,
        "transformers, padded": lambda: peers.embed(tokenizer, model, texts, careful=False),
        "transformers, sorted by length": lambda: peers.embed(
            tokenizer, model, texts, careful=True
        ),
    }
    if not ON_GPU:
        on_mkl = mock.patch("clinray.encoder.layers._has_onednn", lambda: False)
        contenders["clinray without oneDNN"] = on_mkl(ours)
        reduced = Embedder(embedder.folder, reduced=True)
        contenders["clinray in reduced precision"] = lambda: [
            reduced.predict(reduced.prepare(block)) for block in blocks
        ]
    chunks, _ = peers.cut(tokenizer, texts)
    if find_spec("sentence_transformers"):
        from sentence_transformers import SentenceTransformer

        sentences = SentenceTransformer(name, model_kwargs={"dtype": model.dtype})
        sentences.max_seq_length = peers.CHUNK_TOKENS
        passages = tokenizer.batch_decode(chunks, skip_special_tokens=True)
        contenders["sentence-transformers"] = lambda: sentences.encode(
            passages, batch_size=peers.BATCH
        )

    # This also warms both up.
    expected = peers.embed(tokenizer, model, texts, careful=True)
    error = np.linalg.norm(ours() - expected) / np.linalg.norm(expected)
    tokens = sum(map(len, chunks))
    title = f"Encoding {tokens:,} real tokens on {peers.DEVICE} (relative difference {error:.1e})"
    seconds = race(contenders, rounds)
    seconds["the limit of full arithmetic"] = limit(model, chunks)
    show(title, seconds, tokens, "tokens")


def limit(model: torch.nn.Module, chunks: list[list[int]]) -> float:
    """Seconds for every layer's products, at the best rate of one large product."""
    width, lengths = model.config.hidden_size, np.array(list(map(len, chunks)))
    flops = model.config.num_hidden_layers * (lengths * (24 * width + 4 * lengths) * width).sum()
    side = 8192 if ON_GPU else 2048
    x = torch.randn(side, side, device=peers.DEVICE, dtype=model.dtype)
    with torch.inference_mode():
        product = race({"product": lambda: [linear(x, x, x[0]) for _ in range(10)]}, 5)["product"]
    return flops * product / (20 * side**3)


def training(embedder: Embedder, name: str, texts: list[str], batch_size: int, rounds: int) -> None:
    features = embedder.prepare(pa.table({"notes": [[text] for text in texts]}))
    sizes = features["tokens"].to_numpy()
    batches = within_budget(np.ones(len(texts), int), batch_size)
    problem = Classification(
        shape=Shape(inputs=("notes",), vocabularies={}, targets=1, classes=2, event_pooling="max"),
        encoder=embedder.folder,
        dropout=0.1,
        places=pa.table(stow(features, embedder.folder.parent)),
        sizes=sizes,
        labels=np.arange(len(texts))[:, None] % 2,
        held_out=np.zeros(len(texts), bool),
    )
    learner = Learner(problem, TrainingSettings(batch_size=batch_size), peers.DEVICE)

    tokenizer, model = peers.load(name, half=False)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True)
    chunks = [peers.cut(tokenizer, [texts[i] for i in rows])[0] for rows in batches]

    def stock() -> None:
        for batch in chunks:
            with devices.autocast(peers.DEVICE, learner.dtype):
                loss = peers.first_vectors(tokenizer, model, batch).float().mean()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()

    contenders: dict[str, Callable[[], object]] = {
        "clinray, the whole hierarchical model": lambda: [
            learner.step(*b) for b in enumerate(batches)
        ],
        "transformers, padded, the encoder alone": stock,
    }
    race(contenders, 1)
    title = f"Training on {sizes.sum():,} real tokens in {learner.dtype}"
    show(title, race(contenders, rounds), int(sizes.sum()), "tokens")


if __name__ == "__main__":
    typer.run(main)
