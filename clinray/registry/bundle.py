"""The bundle: a folder with all that a prediction depends on. It needs no network and no pickle."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from clinray.cohorts.labels import Targets
from clinray.decisions.costs import REVIEW
from clinray.decisions.policy import Policy
from clinray.models.interface import Model, model_class
from clinray.records.results import decision_fields
from clinray.registry.study import Study
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, files_under
from clinray.runtime.settings import Settings
from clinray.tasks.task import Task

FORMAT_VERSION = 1
MANIFEST = "bundle.json"
MODEL = "model"
SCORES = "scores.parquet"


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    run_id: str
    trained_in: str  # the run that fitted the weights, which new thresholds do not change
    task: Task
    classes: tuple[str, ...]
    policies: dict[str, Policy]  # by target
    study: Study
    checksums: dict[str, str] = {}

    @property
    def targets(self) -> Targets:
        two_sided = all(policy.prices.two_sided for policy in self.policies.values())
        return Targets(tuple(self.policies), self.classes, two_sided)


@dataclass(frozen=True)
class Bundle:
    folder: Location
    manifest: Manifest

    @classmethod
    def seal(cls, folder: Location, manifest: Manifest) -> Self:
        """Make a bundle of a folder that holds the model and its held-out scores."""
        checksums = {n: _checksum(folder / n) for n in files_under(folder) if n != MANIFEST}
        manifest = manifest.model_copy(update={"checksums": checksums})
        (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=2).encode())
        return cls(folder, manifest)

    @classmethod
    def open(cls, folder: Location) -> Self:
        cure = "Restore it from a copy, or train the model again."
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            newer = stored["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{folder / MANIFEST} is missing or damaged. {cure}") from None
        if newer:
            raise UserError(f"The model in {folder} is from a newer clinray. Upgrade to use it.")
        manifest = Manifest.parse(stored, str(folder / MANIFEST))
        for name, checksum in manifest.checksums.items():
            if not (folder / name).is_file() or _checksum(folder / name) != checksum:
                raise UserError(f"The model's file {folder / name} is missing or damaged. {cure}")
        return cls(folder, manifest)

    @property
    def targets(self) -> Targets:
        return self.manifest.targets

    def model(self) -> Model:
        return model_class(self.manifest.task.model.kind)(self.folder / MODEL)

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


def _checksum(file: Location) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
