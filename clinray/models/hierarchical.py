"""The hierarchical multi-modal classifier as a model kind: fine-tuning, saving and predicting."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.cohorts.labels import UNKNOWN
from clinray.cohorts.splits import draw
from clinray.encoder.cache import Memo
from clinray.encoder.chunks import Chunker
from clinray.encoder.devices import best_device, reducing_pays, to_device
from clinray.encoder.network import Encoder, load_weights, save_weights
from clinray.encoder.pace import Pace, pace_of
from clinray.encoder.pretrained import import_encoder
from clinray.models.interface import Lesson, Reduced
from clinray.models.multimodal import Network, Shape
from clinray.models.settings import HierarchicalSettings, TermSettings
from clinray.models.terms import learn_terms
from clinray.models.tokens import Tokens, stow_tokens
from clinray.runtime.files import Location
from clinray.runtime.spool import fetch
from clinray.runtime.stages import fan_out
from clinray.training.launch import fine_tune

ENCODER = "encoder"
TOP = "top.safetensors"
CONFIG = "hierarchical.json"
EARLY_STOPPING_SHARE = 0.1
# On fewer examples, the validation loss is too noisy to stop by.
FEWEST_FOR_EARLY_STOPPING = 20
# Hiding a kind of input now and then teaches the network to do without it.
HIDING_RATE = 0.1
PACE_WITHOUT_NOTES = Pace(core=1e6)


class Hierarchical:
    def __init__(self, folder: Location, reduced: Reduced | None = None) -> None:
        self.folder, self.reduced = folder, reduced
        self.shape = Shape.read(folder / CONFIG)
        self.reads_notes = "notes" in self.shape.inputs
        chunker = Chunker.load(folder / ENCODER) if self.reads_notes else None
        self.tokens = Tokens(chunker, self.shape.vocabularies)
        self.pace = pace_of(folder / ENCODER) if self.reads_notes else PACE_WITHOUT_NOTES

    @staticmethod
    def fit(settings: HierarchicalSettings, lesson: Lesson, folder: Location) -> None:
        folder.mkdir(parents=True)
        start = (
            import_encoder(settings, folder / ENCODER) if "notes" in lesson.inputs else "scratch"
        )
        shared = TermSettings(fewest_patients=settings.fewest_patients)
        shape = Shape(
            inputs=lesson.inputs,
            vocabularies={
                kind: learn_terms(shared, lesson, kind)["term"].to_pylist()
                for kind in lesson.inputs
                if kind != "notes"
            },
            targets=lesson.labels.shape[1],
            classes=len(lesson.targets.classes),
            event_pooling=settings.event_pooling,
        )
        (folder / CONFIG).write_bytes(shape.model_dump_json().encode())
        stage = partial(stow_tokens, Hierarchical(folder).tokens, lesson.work / "tokens")
        places = pa.concat_tables(fan_out(stage, lesson.blocks(), on_ray=lesson.on_ray))
        places = places.sort_by("number")
        held_out = draw(lesson.index["patient"], "early stopping") < EARLY_STOPPING_SHARE
        enough = min(held_out.sum(), (~held_out).sum()) >= FEWEST_FOR_EARLY_STOPPING
        problem = Classification(
            shape=shape,
            encoder=folder / ENCODER if "notes" in lesson.inputs else None,
            dropout=settings.dropout,
            places=places.select(["part", "offset"]),
            sizes=places["tokens"].to_numpy(),
            labels=lesson.labels,
            held_out=held_out & (enough and settings.epochs > 1),
        )
        kept = lesson.checkpoints and lesson.checkpoints / start
        top = fine_tune(problem, settings, problem.encoder, kept, lesson.on_curves)
        save_weights(top, folder / TOP)

    @cached_property
    def network(self) -> Network:
        reduced = self.reduced == "always" or (self.reduced is not None and reducing_pays())
        encoder = (
            Encoder.for_inference(self.folder / ENCODER, reduced) if self.reads_notes else None
        )
        network = Network(self.shape, encoder)
        loaded = {f"encoder.{k}": v for k, v in encoder.state_dict().items()} if encoder else {}
        network.load_state_dict(loaded | load_weights(self.folder / TOP), assign=True)
        return network.to(best_device()).eval()

    def __getstate__(self) -> dict[str, object]:
        """A worker loads its own weights, for its own device."""
        return {name: value for name, value in vars(self).items() if name != "network"}

    def prepare(self, examples: pa.Table) -> pa.Table:
        return self.tokens(examples)

    def predict(self, features: pa.Table) -> np.ndarray:
        return self.predict_reusing(features, None)[0]

    def predict_reusing(
        self, features: pa.Table, known: pa.Table | None
    ) -> tuple[np.ndarray, pa.Table | None]:
        network = self.network
        memo = Memo(network.encoder, known) if network.encoder else None
        with torch.inference_mode():
            logits = network(features, encode=memo)[0][:, 0]
        vectors = memo.by_example(features["notes"]) if memo else None
        return logits.cpu().double().softmax(2).numpy(), vectors


@dataclass(frozen=True, repr=False)
class Classification:
    """The training problem: one class for each example and target, by cross-entropy."""

    shape: Shape
    encoder: Location | None
    dropout: float
    places: pa.Table
    sizes: np.ndarray
    labels: np.ndarray
    held_out: np.ndarray

    def build(self) -> Network:
        network = Network(self.shape, Encoder(self.encoder, self.dropout) if self.encoder else None)
        counts = 1 + (self.labels[..., None] == np.arange(self.shape.classes)).sum(axis=0)
        network.start_at(np.log(counts / counts.sum(axis=1, keepdims=True)))
        return network

    def loss(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        # Seeded by the step and the row, so that it does not matter which worker has the row.
        kinds = len(self.shape.inputs)
        draws = [np.random.default_rng([torch.initial_seed(), row]).random(kinds) for row in rows]
        hidden = np.array(draws) < HIDING_RATE * (network.training and kinds > 1)
        logits, present = network(fetch(self.places.take(rows), again=True), hidden)
        labels = to_device(self.labels[rows], logits.device)[:, None].expand(logits.shape[:3])
        losses = nn.functional.cross_entropy(
            logits.movedim(3, 1), labels, ignore_index=UNKNOWN, reduction="none"
        )
        counted = losses.mean(2) * present
        return counted.sum() if network.training else counted[:, 0].sum()
