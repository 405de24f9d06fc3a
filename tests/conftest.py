import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings
from synthetic import synthetic_notes
from typer.testing import CliRunner

import clinray
from clinray.cli.app import app
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import EncoderSettings
from clinray.pipelines.demo import ENCODER
from clinray.runtime.privacy import keep_private

pytest_plugins = ["servers"]

keep_private()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TASK = """\
name: {name}
label: {{column: heart_failure}}
model: {model}
costs: {{false_positive: 10, false_negative: 5, review: 1}}
"""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One store for all tests, which also share one Ray, started by the first that needs it."""
    folder = tmp_path_factory.mktemp("state") / "home"
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "RAY_ADDRESS",
            "RAY_API_SERVER_ADDRESS",
            "MLFLOW_TRACKING_URI",
            "CLINRAY_STORAGE",
        ):
            patch.delenv(name, raising=False)
        patch.setenv("CLINRAY_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def labelled():
    return synthetic_notes(400, seed=11)


@pytest.fixture(scope="session")
def labelled_file(labelled, tmp_path_factory):
    file = tmp_path_factory.mktemp("labelled") / "notes.csv"
    labelled.to_csv(file, index=False)
    return file


@pytest.fixture
def new_notes():
    return synthetic_notes(30, seed=12).drop(columns="heart_failure")


@pytest.fixture
def save(tmp_path):
    """Write a frame or a text to a file in the test's folder."""

    def write(content, name="notes.csv"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if hasattr(content, "to_csv"):
            content = content.to_csv(index=False)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write


@pytest.fixture(scope="session")
def task_file(tmp_path_factory):
    def write(name, model="{kind: ngram}"):
        file = tmp_path_factory.mktemp("task") / "task.yaml"
        file.write_text(TASK.format(name=name, model=model))
        return file

    return write


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "encoder"
    import_encoder(EncoderSettings(encoder=ENCODER), folder)
    return folder


@pytest.fixture(scope="session")
def ngram(task_file, labelled_file):
    trained = clinray.train(task_file("words"), labelled_file)
    clinray.promote(trained.name, trained.version)
    return trained


@pytest.fixture(scope="session")
def hierarchical(task_file, labelled_file):
    trained = clinray.train(task_file("deep", f"{{encoder: {ENCODER}}}"), labelled_file)
    clinray.promote(trained.name, trained.version)
    return trained


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    """One synthetic hospital, in both formats."""
    folder = tmp_path_factory.mktemp("hospitals")
    return {
        v: clinray.synth(folder / v, format=v, patients=1200, seed=7).folder
        for v in ("mimic3", "mimic4")
    }


@pytest.fixture
def on_ray(monkeypatch):
    """Send even the smallest job through Ray."""
    monkeypatch.setattr("clinray.runtime.stages.RAY_FROM_SECONDS", -1)
    monkeypatch.setenv("RAY_ADDRESS", "local")


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli():
    """A command, in this process. An exception that a user would see as a traceback is raised."""

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def start():
    """A command, in a process of its own, which does not outlive the test."""
    started = []

    def launch(*arguments, **environment):
        command = [sys.executable, "-m", "clinray", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | environment, **pipes))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()
