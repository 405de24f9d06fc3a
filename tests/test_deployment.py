"""Job files, and the deployment files against the real schemas."""

import copy
import os
import re
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

import botocore.session
import pytest
import typer
import yaml
from botocore.validate import validate_parameters
from kubernetes_validate import ValidationError, validate
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from servers import ROOT, program

import clinray
from clinray import UserError
from clinray.cli.app import app
from clinray.pipelines.submit import _stage
from clinray.runtime.files import files_under
from clinray.tasks.jobs import load_job

KUBERNETES = "1.31"


def parses(words):
    command, words = typer.main.get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command.make_context("clinray", words).params


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "cluster" / name).read_text()))


@pytest.mark.parametrize("file", sorted(ROOT.glob("jobs/*.yaml")), ids=lambda file: file.stem)
def test_every_job_is_a_command(file):
    names = yaml.safe_load(file.read_text())["parameters"]
    assert parses(load_job(file, dict.fromkeys(names, "1"))[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("comand: score", "Did you mean 'command'"),
        ("command: score $model", r"\$model is not under"),
        ("{command: score $model, parameters: {model: }}", "Add --set model=VALUE"),
        ("command: score 'a", "a quote is not closed"),
        ("command: explain m --id 7", "would print notes"),
        ("{command: tasks, env: {AWS_SECRET_ACCESS_KEY: hush}}", "looks like a secret"),
        ("{command: tasks, env: {MLFLOW_TRACKING_URI: 'http://a:hush@b'}}", "holds a login"),
    ],
)
def test_a_faulty_job_file_is_refused(save, text, message):
    with pytest.raises(UserError, match=message) as refusal:
        load_job(save(text, "job.yaml"), {})
    assert "hush" not in str(refusal.value)


def test_a_value_can_name_yesterday():
    words, _ = load_job(
        ROOT / "jobs/nightly.yaml", {"model": "m", "data": "/$yesterday", "out": "/"}
    )
    assert re.fullmatch(r"/20\d\d-\d\d-\d\d", words[3])


def test_only_code_and_the_task_are_uploaded_and_values_stay_words(
    task_file, labelled_file, tmp_path
):
    task, hostile = task_file("sent"), "s3://b/a b'; touch x; $HOME"
    words, _ = load_job(ROOT / "jobs/train.yaml", {"task": str(task), "data": hostile})
    command = _stage(tmp_path, ROOT, words)
    echoed = subprocess.check_output(
        f"printf '%s\\n' {command}", shell=True, cwd=tmp_path, text=True
    )
    assert echoed.splitlines() == ["train", f"{tmp_path}/task.yaml", "--data", hostile]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clinray", "task.yaml"]
    package = {n for n in files_under(ROOT / "clinray") if not n.endswith((".pyc", "py.typed"))}
    assert set(files_under(tmp_path / "clinray")) == package
    with pytest.raises(UserError):
        _stage(tmp_path / "other", ROOT, ["train", str(labelled_file)])
    assert not (tmp_path / "other/task.yaml").exists()


def kubernetes_objects():
    cluster, policy = manifests("kuberay.yaml")
    groups = [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in groups]
    return [policy, *pods, *manifests("nightly.yaml")]


@pytest.mark.parametrize("manifest", kubernetes_objects(), ids=lambda manifest: manifest["kind"])
def test_manifests_fit_kubernetes_and_a_misspelt_key_would_not(manifest):
    validate(manifest, KUBERNETES, strict=True)
    misspelt = re.sub(r"(image|podSelector):", r"\1e:", yaml.safe_dump(manifest))
    with pytest.raises(ValidationError):
        validate(yaml.safe_load(misspelt), KUBERNETES, strict=True)


def gpus_planned(text):
    return int(re.search(r"CLINRAY_GPUS\W+(?:value\W+)?(\d+)", text)[1])


def test_rays_autoscaler_reads_the_kuberay_cluster_as_meant():
    cluster = manifests("kuberay.yaml")[0]
    cluster["metadata"]["namespace"] = "default"
    config = _derive_autoscaling_config_from_ray_cr(cluster)
    gpu = config["available_node_types"]["gpu"]
    assert (gpu["min_workers"], config["idle_timeout_minutes"]) == (0, 5)
    planned = gpus_planned((ROOT / "cluster/kuberay.yaml").read_text())
    assert gpu["max_workers"] * gpu["resources"]["GPU"] == planned
    assert cluster["spec"]["rayVersion"] == version("ray")


def test_the_cronjob_submits_the_nightly_job():
    pod = manifests("nightly.yaml")[0]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    given = parses(container["command"][1:] + container["args"])
    job = ROOT / Path(given["job"]).relative_to("/opt/clinray")
    assert parses(load_job(job, dict(pair.split("=") for pair in given["set"]))[0])["model"]
    for file in ROOT.glob("cluster/*.yaml"):
        assert set(re.findall(r"clinray:(\d\S+)", file.read_text())) == {clinray.__version__}


def test_the_launchers_file_fits_ray_and_ec2():
    (given,) = manifests("aws.yaml")
    validate_config(config := prepare_config(copy.deepcopy(given)))
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})
    ec2 = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances")
    for node in config["available_node_types"].values():
        request = node["node_config"] | {"MinCount": 1, "MaxCount": 1}
        request["SubnetId"] = request.pop("SubnetIds")[0]  # the launcher picks one
        validate_parameters(request, ec2.input_shape)
    planned = gpus_planned((ROOT / "cluster/aws.yaml").read_text())
    assert config["available_node_types"]["gpu"]["max_workers"] == planned
    assert "--gpus all" in config["docker"]["worker_run_options"]


def test_the_compose_file_is_valid_and_has_no_default_password():
    needed = set(re.findall(r"\$\{(\w+)", (ROOT / "mlflow/compose.yaml").read_text()))
    command = [program("docker-compose"), "--env-file", os.devnull]
    command += ["-f", ROOT / "mlflow/compose.yaml", "config"]
    for missing in [None, *needed]:
        env = dict.fromkeys(needed - {missing}, "x")
        ran = subprocess.run(command, env=env, capture_output=True, text=True)
        assert ran.returncode == bool(missing) and (missing or "") in ran.stderr, ran.stderr


@pytest.mark.parametrize("file", ["cluster/Dockerfile", "mlflow/Dockerfile"])
def test_images_copy_only_what_is_there_and_allowed(file):
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (.*)", (ROOT / file).read_text(), re.MULTILINE)
    sources = [source for line in copies for source in shlex.split(line)[:-1]]
    assert sources and all(source in allowed and (ROOT / source).exists() for source in sources)
