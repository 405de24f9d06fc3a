"""The hierarchical classifier as a model kind: fine-tuning, saving and predicting."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from clinray.cohorts.splits import draw
from clinray.encoder.chunks import Chunker
from clinray.encoder.devices import to_device
from clinray.encoder.network import WEIGHTS, Encoder
from clinray.encoder.pretrained import import_encoder, save_weights
from clinray.models.chunking import chunk_examples, pace_of, stow_chunks
from clinray.models.hierarchy import Hierarchy
from clinray.models.interface import Lesson, Pace
from clinray.models.settings import HierarchicalSettings
from clinray.runtime.spool import fetch
from clinray.runtime.stages import fan_out
from clinray.training.launch import train_on_ray

ENCODER = "encoder"
TOP = "top.safetensors"
CONFIG = "hierarchical.json"
EARLY_STOPPING_SHARE = 0.1
# On fewer examples, the validation loss is too noisy to stop by.
FEWEST_FOR_EARLY_STOPPING = 20


class Hierarchical:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.chunker = Chunker.load(folder / ENCODER)

    @staticmethod
    def fit(settings: HierarchicalSettings, lesson: Lesson, folder: Path) -> None:
        pretrained = import_encoder(settings, folder / ENCODER)
        stage = partial(stow_chunks, Chunker.load(folder / ENCODER), lesson.work / "chunks")
        places = pa.concat_tables(fan_out(stage, lesson.blocks(), on_ray=lesson.on_ray))
        places = places.sort_by("number")
        held_out = draw(lesson.index["patient"], "early stopping") < EARLY_STOPPING_SHARE
        enough = min(held_out.sum(), (~held_out).sum()) >= FEWEST_FOR_EARLY_STOPPING
        problem = Classification(
            encoder=folder / ENCODER,
            dropout=settings.dropout,
            places=places.select(["part", "offset"]),
            sizes=places["tokens"].to_numpy(),
            labels=lesson.labels,
            n_classes=lesson.n_classes,
            held_out=held_out & (enough and settings.epochs > 1),
        )
        weights = train_on_ray(problem, settings, lesson.checkpoints / pretrained, lesson.on_curves)
        for prefix, file in (("encoder.body.", f"{ENCODER}/{WEIGHTS}"), ("top.", TOP)):
            part = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
            save_weights(part, folder / file)
        (folder / CONFIG).write_text(json.dumps({"n_classes": lesson.n_classes}))

    @property
    def pace(self) -> Pace:
        return pace_of(self.folder / ENCODER)

    @cached_property
    def network(self) -> Hierarchy:
        n_classes = json.loads((self.folder / CONFIG).read_text())["n_classes"]
        network = Hierarchy(Encoder.for_inference(self.folder / ENCODER), n_classes)
        network.top.load_state_dict(load_file(self.folder / TOP))
        network.top.to(network.encoder.device)
        return network.eval()

    def prepare(self, examples: pa.Table) -> pa.Table:
        return chunk_examples(self.chunker, examples)

    def predict(self, features: pa.Table) -> np.ndarray:
        network = self.network
        with torch.inference_mode():
            return network(features["chunks"]).cpu().double().softmax(1).numpy()


@dataclass(frozen=True, repr=False)
class Classification:
    """The training problem: one class an example, by cross-entropy."""

    encoder: Path
    dropout: float
    places: pa.Table
    sizes: np.ndarray
    labels: np.ndarray
    n_classes: int
    held_out: np.ndarray

    def build(self) -> Hierarchy:
        network = Hierarchy(Encoder(self.encoder, self.dropout), self.n_classes)
        # The biases start at the classes' frequencies. The weights stay random: from zero, they
        # would pass the encoder almost no gradient for most of an epoch.
        counts = np.bincount(self.labels, minlength=self.n_classes) + 1
        with torch.no_grad():
            network.top.classify.bias.copy_(torch.from_numpy(np.log(counts / counts.sum())))
        return network

    def loss(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        logits = network(fetch(self.places.take(rows))["chunks"])
        labels = to_device(self.labels[rows], logits.device)
        return nn.functional.cross_entropy(logits, labels, reduction="sum")
