import os
import shutil
import stat
import subprocess
import sys
import time
import venv
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import ray
import torch

import clinray
from clinray.encoder.hub import find_encoder
from clinray.pipelines.demo import ENCODER
from clinray.runtime.privacy import NO_CALLS_OUT


def holders(folder, marker):
    """The files under `folder` that contain `marker`."""
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [file for file in files if marker.encode() in file.read_bytes().lower()]


def test_no_text_or_id_reaches_a_log_or_mlflow(
    cli, task_file, labelled, save, tmp_path, home, on_ray
):
    marked = labelled.assign(
        note_id="zqid" + labelled["note_id"],
        patient_id="zqid" + labelled["patient_id"],
        text="zqtext " + labelled["text"],
    )
    marked.loc[0, "text"] = ""
    notes = save(marked)
    runs = [
        cli("train", task_file("marked", f"{{encoder: {ENCODER}, epochs: 1}}"), "--data", notes),
        cli("promote", "marked", "1"),
        cli("score", "marked@champion", "--data", notes, "--out", tmp_path / "out"),
        cli(
            "score",
            "marked/1",
            "--data",
            save(notes.read_text() + "zqid,zqtext", "cut.csv"),
            "--out",
            tmp_path,
        ),
    ]
    assert [ran.code for ran in runs] == [0, 0, 0, 2]
    ray_folder = Path(ray._private.worker._global_node.get_session_dir_path())
    for marker in ("zqtext", "zqid"):
        assert not any(marker in ran.out + ran.err for ran in runs)
        assert holders(home, marker) == holders(ray_folder / "logs", marker) == []
        assert notes in holders(tmp_path, marker)
    for folder in (home, ray_folder.parents[1]):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (home / ".gitignore").read_text() == "*\n"


def is_loopback(address):
    ip = ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


@pytest.fixture
def python(tmp_path_factory):
    """This interpreter or, if WHEELS names the folder of `make wheels`, one installed from it."""
    if "WHEELS" not in os.environ:
        return sys.executable
    venv.create(folder := tmp_path_factory.mktemp("venv"), with_pip=True)
    install = "install", "--isolated", "--no-index", "--find-links", os.environ["WHEELS"], "clinray"
    subprocess.run([folder / "bin/pip", *install], check=True)
    return folder / "bin/python"


@pytest.mark.slow
def test_a_local_run_needs_only_loopback_and_a_folder_of_models(
    task_file, labelled_file, python, tmp_path, tmp_path_factory
):
    """Through the Python API, in a program that has already imported Ray."""
    workers, elsewhere = 1 if torch.cuda.device_count() == 1 else 2, tmp_path_factory.mktemp("x")
    model = shutil.copytree(find_encoder(ENCODER), elsewhere / "models/bert")
    task = task_file("sealed", f"{{encoder: {model}, epochs: 1, workers: {workers}}}")
    script = f"""
import ray, clinray
clinray.train({str(task)!r}, {str(labelled_file)!r})
assert clinray.score("sealed/1", {str(labelled_file)!r}, {str(elsewhere / "out")!r}).scored
"""
    ours = ("RAY_", "GLOO_", "NCCL_", "HF_", *NO_CALLS_OUT)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
    environment["HF_HOME"] = str(elsewhere / "no cache")
    process = subprocess.Popen([python, "-c", script], env=environment, cwd=tmp_path)
    sockets, commands = set(), set()
    try:
        while process.poll() is None:
            with suppress(psutil.Error):
                driver = psutil.Process(process.pid)
                for member in [driver, *driver.children(recursive=True)]:
                    commands.add(" ".join(member.cmdline()))
                    sockets |= {(c.laddr, c.raddr, c.status) for c in member.net_connections()}
            time.sleep(0.3)
    finally:
        process.kill()
    assert process.returncode == 0
    assert any("RayTrainWorker" in command for command in commands)
    assert sum(status == "LISTEN" for *_, status in sockets) > 5
    assert [s for s in sockets if not all(is_loopback(end) for end in s[:2] if end)] == []
    # The process that would probe the clouds' metadata addresses is never started.
    assert not any("dashboard/dashboard.py" in command for command in commands)
    assert list(tmp_path.iterdir()) == []


def test_a_home_that_is_the_users_own_folder_is_still_private(tmp_path, monkeypatch, save):
    save("mine", "readme.txt")
    tmp_path.chmod(0o755)
    monkeypatch.setenv("CLINRAY_HOME", str(tmp_path))
    with pytest.raises(clinray.UserError):
        clinray.embed(tmp_path / "missing.csv", tmp_path / "out")
    assert stat.S_IMODE((tmp_path / "work").stat().st_mode) == 0o700
    assert not (tmp_path / ".gitignore").exists()
