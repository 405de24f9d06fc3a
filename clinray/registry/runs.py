"""One MLflow run, from its parameters to the model version that it registers."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import clinray
from clinray.registry.bundle import Bundle
from clinray.registry.expanders import ExpanderBundle
from clinray.registry.store import artifact_root, mlflow_client, unless_there
from clinray.registry.study import Study
from clinray.runtime.errors import UserError
from clinray.runtime.files import on_disk
from clinray.tasks.task import Task

# What the copy of clinray inside a model imports. It is not listed itself, as it is on no index.
REQUIREMENTS = (
    "boto3 charset-normalizer filelock isal mlflow numpy openai pandas pyarrow pydantic rapidfuzz "
    "rich safetensors scikit-learn scipy smart-open snowballstemmer tokenizers torch transformers"
)
LONGEST_PARAMETER = 6000


@dataclass(frozen=True)
class Run:
    client: Any
    id: str

    def log_parameters(self, settings: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        flat = pd.json_normalize(dict(settings), max_level=1).to_dict("records")[0]
        self.client.log_batch(
            self.id, params=[Param(k, str(v)[:LONGEST_PARAMETER]) for k, v in flat.items()]
        )

    def log_task(self, task: Task, study: Study, trained_in: str) -> None:
        splits = next(iter(study.counts.values()))
        sizes = {split: sum(counts.values()) for split, counts in splits.items()}
        data = {
            "data_fingerprint": study.data_fingerprint,
            "examples": sizes,
            "reviewed": study.reviewed,
        }
        self.log_parameters({**task.model_dump(mode="json"), **data, "trained_in": trained_in})

    def log_curves(self, points: Iterable[tuple[str, int, float]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self.client.log_batch(self.id, [Metric(name, y, now, step) for name, step, y in points])

    def log_trials(self, trials: pd.DataFrame) -> None:
        numbers = trials.drop(columns=["method", "target"]).astype(float).stack().dropna()
        self.log_curves((f"trial_{name}", step, y) for (step, name), y in numbers.items())
        self.log_text(trials.to_csv(index_label="trial"), "trials.csv")

    def log_text(self, text: str, name: str) -> None:
        self.client.log_text(self.id, text, name)

    def describe(self, text: str) -> None:
        self.client.set_tag(self.id, "mlflow.note.content", text[:LONGEST_PARAMETER])

    def register(self, bundle: Bundle | ExpanderBundle) -> str:
        """Store the bundle as a pyfunc model, and return its version."""
        import mlflow.pyfunc

        with on_disk(bundle.folder) as folder, TemporaryDirectory() as scratch:
            # No signature: MLflow quotes the input, which is notes, when it does not fit one.
            mlflow.pyfunc.save_model(
                f"{scratch}/model",
                loader_module="clinray.registry.pyfunc",
                data_path=str(folder),
                code_paths=[str(Path(clinray.__file__).parent)],
                pip_requirements=[
                    f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS.split()
                ],
            )
            self.client.log_artifacts(self.id, f"{scratch}/model", "model")
        name = bundle.name
        # Not asked for first: a server with logins will not say that a model does not exist.
        with unless_there():
            self.client.create_registered_model(name)
        source = f"{self.client.get_run(self.id).info.artifact_uri}/model"
        return str(self.client.create_model_version(name, source, self.id).version)


@contextmanager
def start_run(name: str, command: str) -> Iterator[Run]:
    """A run in the experiment named after the model."""
    with mlflow_client() as client:
        if not (experiment := client.get_experiment_by_name(name)):
            with unless_there():
                client.create_experiment(name, artifact_root())
            experiment = client.get_experiment_by_name(name)
        if experiment.lifecycle_stage != "active":
            raise UserError(
                f"The MLflow experiment '{name}' was deleted. Change the task's name, or run "
                f"`mlflow experiments restore --experiment-id {experiment.experiment_id}`."
            )
        tags = {"clinray.command": command, "clinray.version": clinray.__version__}
        run = Run(client, client.create_run(experiment.experiment_id, tags=tags).info.run_id)
        status = "FAILED"
        try:
            yield run
            status = "FINISHED"
        finally:
            client.set_terminated(run.id, status)
