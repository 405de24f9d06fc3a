import gzip
import json
import os
import re
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import clinray
from clinray.pipelines.demo import ENCODER

COMMANDS = [
    name.removeprefix("list_").replace("_", " ")
    for name in clinray.__all__
    if name.islower() and "_job" not in name
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "clinray", *command.split(), "--help"]
    ran = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert f"clinray {command}" in ran.stdout.partition("Example:")[2]
    assert "--json" in ran.stdout
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "pyarrow", "ray", "mlflow", "torch"}


MISTAKES = {
    "a missing column": (
        lambda t: t.drop(columns="heart_failure"),
        "",
        "no column 'heart_f",
        "Rename",
    ),
    "a duplicate id": (lambda t: pd.concat([t, t[:1]]), "", "duplicate note_id", "its own id"),
    "one class": (lambda t: t.assign(heart_failure=1), "", "only one class", "at least two"),
    "no rows": (lambda t: t[:0], "", "has no rows", "Check the export"),
    "an unknown key": (lambda t: t, "model.epoch=1", "unknown key 'epoch'", "mean 'epochs'"),
    "a bare key": (lambda t: t, "model.epochs", "'model.epochs' is not", "KEY=VALUE"),
    "a truncated file": (
        lambda t: gzip.compress(t.to_csv().encode())[:5000],
        "",
        "truncated",
        "export it again",
    ),
    "a missing encoder": (lambda t: t, "model.encoder=./bert", "does not exist", "Check the path"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_exits_2_with_cause_and_cure(cli, task_file, labelled, save, mistake):
    spoil, change, cause, cure = MISTAKES[mistake]
    notes = spoil(labelled)
    file = save(notes, "notes.csv.gz" if isinstance(notes, bytes) else "notes.csv")
    changes = ["--set", change] if change else []
    ran = cli("train", task_file("mistaken", "{}"), "--data", file, "--json", *changes)
    assert ran.code == 2
    assert cause in ran.err and cure in ran.err and cause in ran.json["error"]
    assert "P11-" not in ran.err and "Blood pressure" not in ran.err


def test_a_model_that_cannot_be_downloaded(start, task_file, labelled_file, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    process = start("train", task_file("offline", "{}"), "--data", labelled_file, **offline)
    out, err = process.communicate()
    assert (process.returncode, out) == (2, "")
    assert "Cannot download the encoder 'emilyalsentzer/Bio_ClinicalBERT'" in err
    assert "give its path" in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["thresholds"], "either a model or --scores"),
        (["thresholds", "--scores", "s.csv", "--review", "1"], "Give the costs false_positive and"),
        (["embed", "--data", "gs://b/k", "--out", "o"], "gs:// paths are not supported"),
        (["embed", "--data", "nowhere", "--out", "o"], "nowhere does not exist"),
        (["embed", "--data", ".", "--out", "o", "--column", "txt=a"], "Did you mean 'text'"),
        (["train", "nowhere.yaml", "--data", "."], "no task file"),
        (["submit"], "Give one of"),
        (["submit", "--list"], "No cluster is named"),
        (["current", ".", "--out", "o.csv"], "holds no predictions"),
        (["promote", "nobody", "1"], "No model named 'nobody'"),
        (
            ["concepts", "distill", "a", "--data", "b", "--out", "c", "--set", "learning_rate=1"],
            "Did you mean 'top_learning_rate'",
        ),
    ],
)
def test_other_mistakes(cli, arguments, message):
    ran = cli(*arguments)
    assert ran.code == 2 and message in ran.err


@pytest.mark.slow
def test_ctrl_c_is_a_failure_and_the_same_command_resumes(
    start, cli, task_file, labelled_file, home
):
    task = task_file("halted", f"{{encoder: {ENCODER}, epochs: 2, checkpoint_seconds: 0}}")
    process = start("train", task, "--data", labelled_file, RAY_ADDRESS="local")
    while not list(home.glob("checkpoints/*/*/ray/checkpoint_*/")):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    assert process.returncode == 130 and "Traceback" not in err, err
    assert not list(home.glob("work/run-*"))
    again = cli("train", task, "--data", labelled_file, "--json")
    assert (again.code, again.json["version"]) == (0, "1") and "Resuming" in again.err


@pytest.mark.slow
def test_the_demo(start, tmp_path):
    process = start("demo", "--json", CLINRAY_HOME=str(tmp_path / "home"))
    out, err = process.communicate()
    assert process.returncode == 0, err
    result = json.loads(out)
    assert result["metrics"]["test_auroc"] > 0.85
    assert result["metrics"]["test_cost"] < result["metrics"]["test_cost_without_review"]
    assert len(pd.read_parquet(result["embeddings"])) > result["scored"] > 0
    assert len(pd.read_parquet(result["predictions"])) == result["scored"]
    assert len(err.splitlines()) < 15, err


def test_torchs_threads_are_told_to_spin_briefly_before_it_loads():
    unset = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    command = [sys.executable, "-c", "from clinray import embed"]
    ran = subprocess.run(command, env=unset | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True)
    assert set(re.findall(rb"GOMP_SPINCOUNT = '(\d+)'", ran.stderr)) == {b"2000"}
