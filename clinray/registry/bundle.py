"""The bundle: a folder with all that a prediction depends on. It needs no network and no pickle."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from clinray.acronyms.expander import Expander
from clinray.cohorts.labels import Targets
from clinray.decisions.costs import REVIEW, Prices
from clinray.decisions.policy import Policy
from clinray.models.expanding import Expanding, Speller
from clinray.models.interface import Model, load_model
from clinray.records.results import decision_fields
from clinray.registry.expanders import ExpanderBundle, ExpanderManifest
from clinray.registry.sealing import FORMAT_VERSION, MANIFEST, contents_of, read_sealed
from clinray.registry.study import Study
from clinray.runtime.files import Location
from clinray.runtime.settings import Settings
from clinray.tasks.task import Task

EXPANDER = "expander"
MODEL = "model"
FEWEST_UNCHANGED = 0.995
SCORES = "scores.parquet"


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    run_id: str
    trained_in: str  # the run that fitted the weights, which new thresholds do not change
    task: Task
    classes: tuple[str, ...]
    policies: dict[str, Policy]  # by target
    study: Study
    # The share of the held-out decisions that bfloat16 leaves unchanged, if the task asks for it.
    unchanged_if_reduced: float | None = None
    checksums: dict[str, str] = {}

    @property
    def runs_reduced(self) -> bool:
        return (self.unchanged_if_reduced or 0) >= FEWEST_UNCHANGED

    @property
    def prices(self) -> Prices:
        """They are the same for every target."""
        return next(iter(self.policies.values())).prices

    @property
    def targets(self) -> Targets:
        return Targets(tuple(self.policies), self.classes, self.prices.two_sided)


@dataclass(frozen=True)
class Bundle:
    folder: Location
    manifest: Manifest

    @classmethod
    def seal(cls, folder: Location, manifest: Manifest) -> Self:
        """Make a bundle of a folder that holds the model and its held-out scores."""
        manifest = manifest.model_copy(update={"checksums": contents_of(folder)})
        (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=2).encode())
        return cls(folder, manifest)

    @property
    def name(self) -> str:
        return self.manifest.task.name

    @property
    def targets(self) -> Targets:
        return self.manifest.targets

    def model(self) -> Model:
        task = self.manifest.task
        model = load_model(
            task.model.kind,
            self.folder / MODEL,
            "if it pays" if self.manifest.runs_reduced else None,
        )
        return Expanding(model, speller_of(task, self.folder)) if task.expander else model

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.classes

    @property
    def encoder(self) -> str | None:
        """A fingerprint of the encoder, if the model has one."""
        files = [sum_ for n, sum_ in self.manifest.checksums.items() if f"{MODEL}/encoder/" in n]
        return hashlib.sha256("".join(files).encode()).hexdigest()[:16] if files else None

    def decide(self, raw: np.ndarray) -> np.ndarray:
        """(examples, targets): a class's number, or REVIEW."""
        policies = self.manifest.policies.values()
        return np.column_stack([policy.decide(raw[:, t]) for t, policy in enumerate(policies)])

    def answer(self, raw: np.ndarray) -> dict[str, pa.Array]:
        """From the model's probabilities to what a user sees: a row for each example and target."""
        policies, decisions = self.manifest.policies, self.decide(raw).ravel()
        calibrated = np.stack([p.calibrator(raw[:, t]) for t, p in enumerate(policies.values())], 1)
        review = decisions == REVIEW
        columns = [
            pa.array(list(policies) * len(raw), pa.string()),
            pa.array(self.manifest.classes).take(pa.array(decisions, mask=review)),
            *map(pa.array, [review, *calibrated.reshape(-1, raw.shape[2]).T]),
        ]
        return {
            f.name: column for f, column in zip(decision_fields(self.classes), columns, strict=True)
        }


def open_bundle(folder: Location) -> Bundle | ExpanderBundle:
    stored, source = read_sealed(folder), str(folder / MANIFEST)
    if stored.get("kind") == "expander":
        return ExpanderBundle(folder, ExpanderManifest.parse(stored, source))
    return Bundle(folder, Manifest.parse(stored, source))


def speller_of(task: Task, bundle: Location) -> Speller:
    return Speller(Expander(bundle / EXPANDER), task.recipe.masked_words)
