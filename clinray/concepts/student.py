"""Teaching a small entailment model another judge's answers, with LoRA."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from clinray.concepts.entailment import load_classifier, logits_of, tokenized
from clinray.concepts.local import evidence, readings_of, unsettled
from clinray.concepts.verdicts import Question, Verdict
from clinray.encoder.devices import to_device
from clinray.runtime.files import Location, on_disk, written_on_disk
from clinray.runtime.spool import fetch

PAIRS = pa.schema(
    [
        *((name, pa.string()) for name in ("premise", "hypothesis")),
        *((name, pa.float32()) for name in ("prior", "entailed")),
    ]
)


def pairs_taught(question: Question, teacher: Verdict) -> Iterator[tuple[str, str, float, float]]:
    """Rows of PAIRS. What a yes does not quote may say the same, so it teaches nothing."""
    quotes = teacher.quotes or [sentence[:2] for sentence in question.sentences][:1]
    for sentence in unsettled(question):
        quoted = any(start < sentence.end and sentence.start < end for start, end in quotes)
        for reading in readings_of(0, question, sentence):
            if quoted and reading.reason == teacher.reason:
                yield *reading.pair, reading.prior, 1
            elif reading.reason.rank < teacher.reason.rank:
                yield *reading.pair, reading.prior, 0


class Student(nn.Module):
    encoder = None

    def __init__(self, source: Location, name: str, rank: int) -> None:
        from peft import LoraConfig, get_peft_model

        super().__init__()
        with on_disk(source) as folder:
            self.tokenizer, model = load_classifier(folder, name, may_add_head=True)
        lora = LoraConfig(
            task_type="SEQ_CLS", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
        )
        self.top: Any = get_peft_model(model, lora)

    def save(self, weights: dict[str, Tensor], folder: Location) -> None:
        """As a plain model, with the adapters merged in."""
        self.load_state_dict(weights, strict=False)
        with written_on_disk(folder) as local:
            self.top.merge_and_unload().save_pretrained(local)
            self.tokenizer.save_pretrained(local)


@dataclass(frozen=True, repr=False)
class Distillation:
    """The training problem. It learns the very log-odds that the local judge goes by."""

    source: Location
    name: str
    rank: int
    seed: int
    places: pa.Table
    sizes: np.ndarray
    held_out: np.ndarray

    def build(self) -> Student:
        torch.manual_seed(self.seed)  # a new, frozen pooler must be the same each time
        return Student(self.source, self.name, self.rank)

    def loss(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        assert isinstance(network, Student)
        batch = fetch(self.places.take(rows), again=True)
        pairs = zip(batch["premise"].to_pylist(), batch["hypothesis"].to_pylist(), strict=True)
        encoded = tokenized(network.tokenizer, list(pairs))
        logits = logits_of(network.tokenizer, network.top, encoded, np.arange(len(rows)))
        prior, entailed = (
            to_device(np.array(batch[n]), logits.device) for n in ("prior", "entailed")
        )
        odds = evidence(logits) + prior
        return nn.functional.binary_cross_entropy_with_logits(odds, entailed, reduction="sum")
