"""Two Ray nodes, MLflow on PostgreSQL with a login, and S3."""

import io
import random
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from conftest import Ran
from mlflow import MlflowClient
from servers import ROOT, two_nodes
from synthetic import synthetic_notes
from test_privacy import holders, is_loopback
from test_s3 import read

import clinray
from clinray.pipelines.demo import ENCODER
from clinray.registry.versions import find_model
from clinray.runtime.files import copy_tree, files_under

FAULTS = ("driver", "worker", "s3", "node")
POINTS = [pytest.param(n, marks=[pytest.mark.slow] * (n >= 1)) for n in range(20)]
# Many small parts and a short lease, so that a short run has many moments to fail at.
HASTY = """
import clinray.records.parts as p, clinray.pipelines.inference as i, clinray.runtime.locks as l
p.SECONDS_BETWEEN_PARTS, i.LARGEST_BLOCK, l.LEASE_SECONDS, l.RENEW_SECONDS = 0, 15_000, 4, 0.5
"""


@pytest.fixture(scope="module")
def cluster(stores):
    """A function that gives two live nodes, starting afresh if a test has killed one."""
    with ExitStack() as stack:
        started = []

        def nodes():
            if not started or len(started[-1].running("raylet")) < 2:
                stack.close()
                started.append(stack.enter_context(two_nodes(stores)))
            return started[-1]

        yield nodes


def finished(process):
    out, err = process.communicate()
    assert "Traceback" not in err, err
    return Ran(process.returncode, out, err)


def put(file, notes):
    file.write_bytes(notes.to_csv(index=False).encode())


def marked(notes):
    ids = {name: "zqid" + notes[name] for name in ("note_id", "patient_id")}
    # One patient's own word: a vocabulary keeps those that many share.
    own = notes["patient_id"].str.replace("-", "")
    return notes.assign(**ids, text="zqtext" + own + " " + notes["text"])


def test_from_training_to_rollback(cluster, stores, bucket, start, cli, save, monkeypatch):
    nodes, printed = cluster(), []
    for name, value in stores.env.items():
        monkeypatch.setenv(name, value)

    def submit(job, **parameters):
        given = [f"--set={name}={value}" for name, value in parameters.items()]
        job = ROOT / f"jobs/{job}.yaml"
        printed.append(finished(start("submit", job, "--json", *given, **nodes.submitting)))
        assert printed[-1].code == 0, printed[-1].err
        return printed[-1].json["result"]

    def run(*arguments):
        printed.append(cli(*arguments, "--json"))
        assert printed[-1].code == 0, printed[-1].err
        return printed[-1].json

    labelled, new = (marked(synthetic_notes(n, seed)) for n, seed in ((300, 21), (120, 22)))
    put(bucket / "labelled.csv", labelled)
    save(labelled, "beside-the-task.csv")
    costs = "costs: {false_positive: 10, false_negative: 5, review: 1}"
    task = f"name: heart\nlabel: {{column: heart_failure}}\n{costs}\nmodel: "
    weak = save(task + f"{{encoder: {ENCODER}, epochs: 1, learning_rate: 1e-6}}", "weak.yaml")
    first = submit("train", task=weak, data=bucket / "labelled.csv")
    assert "Training on 2 CPU worker" in printed[-1].err
    assert first["report"].startswith("s3://") and run("promote", "heart", 1)["version"] == "1"

    def night(**files):
        for name, notes in files.items():
            put(bucket / f"notes/{name}.csv", notes.drop(columns="heart_failure"))
        result = submit("nightly", model="heart", data=bucket / "notes", out=bucket / "scored")
        return result["scored"], result["skipped"]

    amended = new[:60].assign(text=new["text"].mask(new.index < 5, new["text"] + " Amended."))
    assert night(monday=new[:60]) == (60, 0)
    assert night(monday=amended, tuesday=new[60:120]) == (65, 55)
    assert night(sunday=new[120:]) == (len(new) - 120, 120)
    assert len(read(bucket / "scored/predictions")) == len(new) + 5

    places = bucket / "scored", "--data", bucket / "notes", "--out", bucket / "queue.csv"
    assert run("review", "export", *places)["unsure"] > 20
    queue = pd.read_csv(io.BytesIO((bucket / "queue.csv").read_bytes()))
    truth = new.set_index("note_id")["heart_failure"]
    put(bucket / "queue.csv", queue.assign(answer=queue["example_id"].map(truth)))
    assert run("review", "import", bucket / "scored", bucket / "queue.csv")["imported"] == len(
        queue
    )
    assert run("current", bucket / "scored", "--out", bucket / "now.parquet")["needs_review"] == 0

    better = save(task + "{kind: ngram}", "better.yaml")
    second = submit("retrain", task=better, data=bucket / "labelled.csv", scored=bucket / "scored")
    gate = run("promote", "heart", second["version"], "--data", bucket / "labelled.csv")
    assert gate["comparison"]["challenger_cost"] < gate["comparison"]["champion_cost"]
    assert run("rollback", "heart")["version"] == "1"

    client = MlflowClient(stores.env["MLFLOW_TRACKING_URI"])
    assert int(client.get_run(second["run_id"]).data.params["reviewed"]) > 10
    nights = client.search_runs([client.get_experiment_by_name("heart-scoring").experiment_id])
    assert [night.data.metrics["scored"] for night in nights] == [len(new) - 120, 65, 60]
    assert [n for n in files_under(bucket.parent / "storage") if "/run-" in n or "/ray/" in n] == []

    # Ray's folder holds its logs and the uploads, and MLflow's bucket every artifact.
    ray_folder = Path(nodes.submitting["RAY_AUTH_TOKEN_PATH"]).parent / "ray/session_latest"
    assert holders(ray_folder / "runtime_resources", "label: {column: heart_failure}")
    for marker in ("zqtext", "zqid"):
        assert not any(marker in ran.out + ran.err for ran in printed)
        for folder in (ray_folder, stores.folder / "postgres", stores.folder / "s3/mlflow"):
            assert holders(folder, marker) == []
        assert marker not in (stores.folder / "mlflow.log").read_text()
    assert holders(stores.folder / "s3/clinray", "zqtext")
    family = nodes.process.children(recursive=True) + stores.process.children(recursive=True)
    ends = [e for p in family if p.is_running() for c in p.net_connections() for e in c[3:5] if e]
    assert len(ends) > 20 and [end for end in ends if not is_loopback(end)] == []


def test_a_jobs_exit_code_comes_back_and_jobs_can_be_listed_and_stopped(cluster, start, save):
    def submit(*arguments):
        return finished(start("submit", *arguments, "--json", **cluster().submitting))

    failed = submit(save("command: ingest s3://clinray/none --out here", "job.yaml"))
    assert failed.code == 2 and "'here' would be in the job's temporary folder" in failed.err
    long = save("command: synth s3://clinray/big --patients 2000000", "job.yaml")
    detached = submit(long, "--detach").json
    assert detached["exit_code"] is None and submit(long, "--detach").json["id"] == detached["id"]
    assert submit("--stop", detached["id"]).json["jobs"][0]["status"] == "stopped"
    listed = {job["id"]: job["exit_code"] for job in submit("--list").json["jobs"]}
    assert (listed[failed.json["id"]], listed[detached["id"]]) == (2, 143)
    assert "no such job" in submit("--follow", "nothing").err


def test_a_wrong_token_or_password_is_refused(cluster, stores, start):
    token = start("submit", "--list", **cluster().submitting, RAY_AUTH_TOKEN="0" * 64)
    password = start("rollback", "heart", **stores.env | {"MLFLOW_TRACKING_PASSWORD": "guess"})
    for ran, cure in ((finished(token), "RAY_AUTH_TOKEN"), (finished(password), "_PASSWORD")):
        assert ran.code == 2 and "refused" in ran.err and cure in ran.err, ran.err


def test_only_the_storage_need_be_shared(
    cluster, ngram, start, new_notes, save, tmp_path, monkeypatch
):
    """Each process has its own current directory, so nobody else sees the driver's."""
    monkeypatch.chdir(tmp_path)
    copy_tree(find_model("words/1", tmp_path).bundle.folder, tmp_path / "model")
    save(new_notes)
    mine = Path("/proc/self/cwd")
    command = "score", mine / "model", "--data", mine / "notes.csv", "--out", mine / "out", "--json"
    apart = finished(start(*command, **cluster().joining | {"CLINRAY_STORAGE": str(mine / "s")}))
    assert apart.code == 2 and "Set CLINRAY_STORAGE" in apart.err and not Path("out").exists()
    shared = finished(start(*command, **cluster().joining, CLINRAY_HOME=str(mine / "home")))
    assert shared.json["scored"] == len(new_notes)


@pytest.fixture
def scoring(ngram, bucket, start, save, tmp_path):
    """A function that starts the same run on the cluster, and a clean run's results."""
    notes = save(synthetic_notes(600, seed=23))
    clean = read(clinray.score("words/1", notes, tmp_path / "clean").predictions)
    (bucket / "notes.csv").write_bytes(notes.read_bytes())
    copy_tree(find_model("words/1", tmp_path).bundle.folder, bucket / "model")
    site = save(HASTY, "site/sitecustomize.py").parent
    command = "score", bucket / "model", "--data", bucket / "notes.csv", "--out", bucket / "out"

    def check():
        same = ["example_id", "prediction", "p_1", "input_hash"]
        rows = read(bucket / "out/predictions")
        pd.testing.assert_frame_equal(rows[same], clean[same])

    return lambda nodes: start(*command, "--json", **nodes.joining, PYTHONPATH=str(site)), check


@pytest.mark.parametrize("point", POINTS)
def test_after_any_fault_a_rerun_gives_each_result_once(point, cluster, stores, bucket, scoring):
    (launch, check), nodes, chance = scoring, cluster(), random.Random(point)
    fault, parts = (
        FAULTS[point % len(FAULTS)],
        chance.choice([0, chance.randrange(1, 12)] * 2 + [5]),
    )
    doomed = launch(nodes)
    while not (bucket / "out/clinray.json").is_file() or (
        len(files_under(bucket / "out/predictions")) < parts
    ):
        assert doomed.poll() is None, doomed.communicate()[1]
        time.sleep(0.01)
    time.sleep(chance.uniform(0, 0.05 if parts else 3))
    assert doomed.poll() is None
    if fault == "driver":
        doomed.kill()
    elif fault == "s3":
        stores.wire.cut = True
        time.sleep(chance.choice([1, 20]))
        stores.wire.cut = False
    else:
        while not (victims := nodes.running("raylet")[1:] if fault == "node" else nodes.busy()):
            assert doomed.poll() is None
        chance.choice(victims).kill()
    first = finished(doomed)
    assert first.code in {"driver": [-9], "s3": [0, 2, 3]}.get(fault, [0]), first.err
    assert finished(launch(nodes)).code == 0
    check()


def test_of_two_runs_started_together_one_writes(cluster, scoring):
    launch, check = scoring
    winner, loser = sorted(
        map(finished, [launch(cluster()) for _ in range(2)]), key=lambda r: r.code
    )
    assert (winner.code, loser.code) == (0, 2) and "Another run is writing" in loser.err
    check()
