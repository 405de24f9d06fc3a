import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from mlflow import MlflowClient
from synthetic import synthetic_notes

import clinray
from clinray import UserError
from clinray.decisions.search import TRIALS
from clinray.pipelines.demo import ENCODER
from clinray.registry.bundle import SCORES, Bundle, open_bundle
from clinray.registry.heldout import HeldOut
from clinray.registry.store import tracking_uri
from clinray.registry.versions import find_model


@pytest.fixture
def client():
    return MlflowClient(tracking_uri(), tracking_uri())


def test_one_run_holds_everything(hierarchical, client):
    run = client.get_run(hierarchical.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["model.encoder"] == ENCODER
    assert run.data.params["costs.false_positive"] == "10.0"
    assert len(run.data.params["data_fingerprint"]) == 16
    assert run.data.metrics["test_auroc"] == hierarchical.metrics["test_auroc"] > 0.85
    assert run.data.metrics["baseline_auroc"] > 0.8
    losses = [m.value for m in client.get_metric_history(run.info.run_id, "training_loss")]
    assert losses[-1] < losses[0]
    assert len(client.get_metric_history(run.info.run_id, "validation_loss")) >= 3
    assert len(client.get_metric_history(run.info.run_id, "trial_cost")) == TRIALS
    artifacts = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    assert artifacts == {"model", "report.html", "trials.csv"}
    assert client.get_model_version_by_alias("deep", "champion").run_id == run.info.run_id


def test_every_way_to_name_a_model(ngram, tmp_path):
    folder = find_model("words@champion", tmp_path).bundle.folder
    for name in ("words@champion", "words/1", "models:/words/1", "models:/words@champion"):
        found = find_model(name, tmp_path)
        assert (found.name, found.version, found.bundle.folder) == ("words", "1", folder)
    moved = shutil.copytree(folder, tmp_path / "moved")
    for name in (f"runs:/{ngram.run_id}/model", moved, folder.parents[1]):
        found = find_model(name, tmp_path)
        assert (found.name, found.bundle.manifest.run_id) == ("words", ngram.run_id)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrods@champion", "No model named 'wrods'.* Did you mean 'words'"),
        ("words/99", "no version 99. Its versions are: 1"),
        ("words@best", "no alias 'best'"),
        ("words", "as in words@champion"),
    ],
)
def test_a_model_that_is_not_there_is_an_error(ngram, tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        find_model(name, tmp_path)


def test_a_damaged_or_newer_bundle_is_an_error(hierarchical, tmp_path):
    folder = shutil.copytree(find_model("deep/1", tmp_path).bundle.folder, tmp_path / "copy")
    assert {f.suffix for f in folder.rglob("*.*")} == {".json", ".safetensors", ".parquet"}
    weights = folder / "model/top.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\1")
    with pytest.raises(UserError, match=r"top\.safetensors is missing or damaged"):
        find_model(folder, tmp_path)
    (folder / "bundle.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="newer clinray"):
        find_model(folder, tmp_path)


def test_the_mlflow_model_runs_on_its_own_code_without_ray_or_a_hub(hierarchical, tmp_path):
    model = find_model("deep/1", tmp_path).bundle.folder.parents[1]
    script = f"""
import sys, mlflow
model = mlflow.pyfunc.load_model({str(model)!r})
print(*model.predict(["Admitted with heart failure. Slept well.", " "])["rejected"].isna())
print(sys.modules["clinray"].__file__, "ray" in sys.modules, "huggingface_hub" in sys.modules)
"""
    ran = subprocess.run(
        [sys.executable, "-Bc", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert ran.stdout.split() == [
        "True",
        "False",
        f"{model}/code/clinray/__init__.py",
        "False",
        "False",
    ]


def test_new_thresholds_make_a_version_with_the_same_weights(hierarchical, tmp_path, client):
    result = clinray.thresholds("deep@champion", false_negative=80, limits={"max_review": 0.5})
    old, new = (find_model(f"deep/{v}", tmp_path).bundle.manifest for v in (1, result.version))
    assert new.checksums == old.checksums and new.study == old.study
    prices = new.policies["heart_failure"].prices
    assert (prices.mistakes, prices.review) == ([[0, 10], [80, 0]], 1)
    assert result.metrics["test_auroc"] == pytest.approx(hierarchical.metrics["test_auroc"])
    assert result.metrics["test_sensitivity"] >= hierarchical.metrics["test_sensitivity"]
    assert result.lower < hierarchical.lower
    assert int(client.get_model_version_by_alias("deep", "champion").version) == 1


def test_the_gate_refuses_a_worse_model_and_rollback_undoes_it(
    task_file, labelled, labelled_file, save, client, monkeypatch
):
    task = task_file("gated")
    good = clinray.train(task, labelled_file)
    noise = labelled["heart_failure"].sample(frac=1, random_state=0).to_numpy()
    clinray.train(task, save(labelled.assign(heart_failure=noise)))
    assert clinray.promote("gated", 1).previous is None
    with pytest.raises(UserError, match="add --data"):
        clinray.promote("gated", 2)
    with pytest.raises(UserError, match="no earlier champion"):
        clinray.rollback("gated")

    fresh = synthetic_notes(100, seed=14)
    both = save(pd.concat([labelled, fresh]), "both.csv")
    with pytest.raises(UserError, match=r"challenger costs .* --overrule"):
        clinray.promote("gated", 2, data=both)
    forced = clinray.promote("gated", 2, data=both, overrule="a drill")
    tested = int(client.get_run(good.run_id).data.params["examples.test"])
    assert forced.comparison.cases == len(fresh) + tested
    assert client.get_model_version("gated", "2").tags["clinray.overruled"] == "a drill"
    assert clinray.promote("gated", 1, data=both).previous == "2"
    for call in ("set_registered_model_alias", "set_registered_model_tag"):  # the second lands
        with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
            failing.setattr(MlflowClient, call, lambda *_: 1 / 0)
            clinray.rollback("gated")
    assert clinray.promote("gated", 1, data=both).previous == "2"
    assert [clinray.rollback("gated").version for _ in range(2)] == ["2", "1"]


def test_a_damaged_champion_can_be_replaced(task_file, labelled_file, tmp_path):
    clinray.train(task_file("mended"), labelled_file)
    clinray.thresholds("mended/1", review=2)
    clinray.promote("mended", 1)
    (find_model("mended/1", tmp_path).bundle.folder / "scores.parquet").unlink()
    with pytest.raises(UserError, match=r"missing or damaged.*--overrule"):
        clinray.promote("mended", 2, data=labelled_file)
    assert clinray.promote("mended", 2, data=labelled_file, overrule="damaged").version == "2"


@pytest.mark.slow
def test_a_limit_out_of_reach_does_not_cost_the_training(cli, task_file, labelled, save, home):
    shuffled = labelled["heart_failure"].sample(frac=1, random_state=0).to_numpy()
    task = task_file("strict", f"{{encoder: {ENCODER}, epochs: 1}}")
    command = ("train", task, "--data", save(labelled.assign(heart_failure=shuffled)))
    refused = cli(*command, "--set", "limits.min_ppv=0.999")
    assert refused.code == 2 and "min_ppv is 0.999" in refused.err
    assert list(home.glob("checkpoints/*/"))
    again = cli(*command, "--json")
    assert (again.code, again.json["version"]) == (0, "1") and "Resuming" in again.err
    assert not list(home.glob("checkpoints/*/"))


@pytest.mark.parametrize(("changed", "used"), [(0, True), (1, False)])
def test_reduced_precision_is_used_only_if_decisions_stay(hierarchical, tmp_path, changed, used):
    folder = shutil.copytree(find_model("deep/1", tmp_path).bundle.folder, tmp_path / "bundle")
    cases, manifest = HeldOut.load(folder / SCORES), open_bundle(folder).manifest
    cases.raw["reduced"] = cases.raw["model"].copy()
    cases.raw["reduced"][:changed] = 1 - cases.raw["model"][:changed]
    cases.save(folder / SCORES)
    renamed = manifest.task.model_copy(update={"name": f"reduced-{changed}"})
    Bundle.seal(folder, manifest.model_copy(update={"task": renamed}))
    again = clinray.thresholds(folder, review=1)
    bundle = find_model(f"{again.name}/1", tmp_path).bundle
    assert bundle.manifest.unchanged_if_reduced == pytest.approx(1 - changed / len(cases.labels))
    assert bool(bundle.model().reduced) == used
