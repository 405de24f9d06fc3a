"""A cross-encoder that says whether a premise entails a hypothesis."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from clinray.encoder import devices
from clinray.encoder.layers import with_fast_products
from clinray.encoder.pretrained import load_tokenizer, loading
from clinray.records.lists import within_padded_budget
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, on_disk

LABELS = ("entailment", "neutral", "contradiction")
LONGEST_PAIR = 512  # tokens; sentences are cut well short of it


def load_classifier(source: Path, name: str, may_add_head: bool = False) -> tuple[Any, Any]:
    """The tokenizer and the model. With `may_add_head`, a bare encoder gets a random head."""
    with loading(name):
        from transformers import AutoConfig, AutoModelForSequenceClassification

        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if not (entails := columns_of(config) is not None):
            config.id2label = dict(enumerate(LABELS))
            config.label2id = {label: n for n, label in enumerate(LABELS)}
        if entails or may_add_head:
            return load_tokenizer(source), AutoModelForSequenceClassification.from_pretrained(
                source, config=config, dtype=torch.float32, ignore_mismatched_sizes=not entails
            )
    raise UserError(
        f"The judge '{name}' is no entailment model: it lacks the labels {', '.join(LABELS)}. "
        "For a language model, serve it and set judge.url."
    )


def columns_of(config: Any) -> list[int] | None:
    """Where each of LABELS is among the model's outputs."""
    places = {label.lower(): int(place) for place, label in config.id2label.items()}
    return [places[label] for label in LABELS] if places.keys() == set(LABELS) else None


def tokenized(tokenizer: Any, pairs: Sequence[tuple[str, str]]) -> Any:
    premises, hypotheses = map(list, zip(*pairs, strict=True))
    return tokenizer(
        premises, hypotheses, truncation=True, max_length=LONGEST_PAIR, split_special_tokens=True
    )


def logits_of(tokenizer: Any, model: Any, encoded: Any, rows: np.ndarray) -> Tensor:
    """(rows, LABELS)."""
    batch = tokenizer.pad({name: [lists[i] for i in rows] for name, lists in encoded.items()})
    inputs = {name: devices.to_device(np.array(x), model.device) for name, x in batch.items()}
    with _only_near_distances(model, inputs["input_ids"].shape[1]):
        return model(**inputs).logits[:, columns_of(model.config)].float()


@contextmanager
def _only_near_distances(model: Any, length: int) -> Iterator[None]:
    """DeBERTa scores each token against all 512 distances, of which a short pair uses few."""
    layers = [module for module in model.modules() if hasattr(module, "pos_ebd_size")]
    with ExitStack() as changes:
        if model.config.model_type == "deberta-v2" and layers and length < layers[0].pos_ebd_size:
            encoder, middle = model.deberta.encoder, layers[0].pos_ebd_size
            near = encoder.get_rel_embedding()[middle - length : middle + length]
            changes.enter_context(mock.patch.object(encoder, "get_rel_embedding", lambda: near))
            for layer in layers:
                changes.enter_context(mock.patch.object(layer, "pos_ebd_size", length))
        yield


class Entailment:
    def __init__(self, folder: Location, name: str) -> None:
        self.folder, self.name = folder, name

    @cached_property
    def loaded(self) -> tuple[Any, Any]:
        with on_disk(self.folder) as source:
            tokenizer, model = load_classifier(source, self.name)
        return tokenizer, with_fast_products(model.to(devices.best_device()).eval())

    def __call__(self, pairs: Sequence[tuple[str, str]], exact: bool) -> np.ndarray:
        """(pairs, LABELS) logits, in full precision if `exact`."""
        found = np.empty((len(pairs), len(LABELS)), np.float32)
        if not pairs:
            return found
        tokenizer, model = self.loaded
        encoded, device = tokenized(tokenizer, pairs), model.device
        lengths = np.array(list(map(len, encoded["input_ids"])))
        order = np.argsort(-lengths, kind="stable")
        dtype = torch.float32 if exact else devices.mixed_precision(device)
        with torch.no_grad(), devices.autocast(device, dtype):
            groups = within_padded_budget(lengths[order], devices.pack_tokens(device))
            logits = [logits_of(tokenizer, model, encoded, order[group]) for group in groups]
            found[order] = torch.cat(logits).cpu().numpy()
        return found
