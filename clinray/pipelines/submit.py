"""`submit`: any other command as a Ray job."""

import hashlib
import json
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import clinray
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.jobs import jobs_client
from clinray.runtime.progress import log
from clinray.tasks.files import built_in_tasks, load_task, parse_yaml
from clinray.tasks.jobs import load_job

CODE = (".py", ".yaml", ".html", ".csv")
TAKE_A_TASK = ("train", "cohort")
STOPPED = 143  # as after a SIGTERM
SECONDS_BETWEEN_LOOKS = 1
LONGEST_SILENCE = 300  # seconds


@dataclass(frozen=True)
class Submitted:
    """`exit_code` is null while the job runs. `result` is its JSON, if it printed any."""

    id: str
    status: str
    started: datetime
    exit_code: int | None
    result: dict[str, Any] | None = None


@dataclass(frozen=True)
class Jobs:
    jobs: list[Submitted]


def submit(
    job: PathLike, *, set: Mapping[str, str] | None = None, detach: bool = False, json: bool = True
) -> Submitted:
    """Run the job file's command on the cluster and, unless `detach`, follow it to its end.

    Only clinray's code and the task file are uploaded. `json` asks the command for its `result`.
    """
    file = locate(job)
    words, env = load_job(file, set or {})
    stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    with TemporaryDirectory() as folder, jobs_client() as client:
        # A path given on the command line starts at the current folder.
        beside = Path.cwd() if {*words[1:2]} & {*(set or {}).values()} else file.parent
        command = _stage(Path(folder), beside, [*words, *["--json"] * json])
        uploads = [path.read_bytes() for path in sorted(Path(folder).rglob("*.*"))]
        mark = {"clinray": hashlib.sha256(repr([command, env, uploads]).encode()).hexdigest()}
        twins = [j for j in client.list_jobs() if j.metadata == mark and not j.status.is_terminal()]
        if twins:
            log.info("This very job is running, as %s.", name := twins[0].submission_id)
        else:
            name = client.submit_job(
                submission_id=f"{''.join(filter(str.isalpha, words[0]))}-{stamp}",
                entrypoint=f"python -m clinray {command}",
                runtime_env={"working_dir": folder, "env_vars": env},
                metadata=mark,
            )
            log.info("Submitted %s.", name)
        if detach:
            return _described(client.get_job_info(name))
    return follow_job(name)


def follow_job(id: str) -> Submitted:
    """Copy a job's log to stderr until it ends. Ctrl-C leaves the job running."""
    shown, heard = "", time.monotonic()
    with jobs_client() as client:
        while True:
            try:
                info, text = client.get_job_info(id), client.get_job_logs(id)
            except OSError:
                if time.monotonic() - heard > LONGEST_SILENCE:
                    raise
            else:
                print(text[len(shown) :], end="", file=sys.stderr, flush=True)
                shown, heard = text, time.monotonic()
                if info.status.is_terminal():
                    break
            time.sleep(SECONDS_BETWEEN_LOOKS)
    if info.status == "FAILED" and info.driver_exit_code is None:
        log.warning("Ray says: %s", info.message)
    printed = [line for line in shown.splitlines() if line.startswith('{"')]
    return _described(info, json.loads(printed[-1]) if printed else None)


def list_jobs() -> Jobs:
    """The cluster's clinray jobs, oldest first."""
    with jobs_client() as client:
        ours = [info for info in client.list_jobs() if "clinray" in (info.metadata or {})]
    return Jobs(sorted(map(_described, ours), key=lambda job: job.started))


def stop_job(id: str) -> Jobs:
    """Stop a job, and wait until it has."""
    with jobs_client() as client:
        client.stop_job(id)
        while not (info := client.get_job_info(id)).status.is_terminal():
            time.sleep(SECONDS_BETWEEN_LOOKS)
    return Jobs([_described(info)])


def _stage(folder: Path, beside: Location, words: list[str]) -> str:
    """Fill the folder to upload, and return the command as the shell is to read it."""
    package = Path(clinray.__file__).parent
    for source in (path for path in package.rglob("*") if path.suffix in CODE):
        copy = folder / source.relative_to(package.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    quoted = list(map(shlex.quote, words))
    name = words[1] if words[0] in TAKE_A_TASK and len(words) > 1 else "-"
    if name.startswith("-") or "://" in name or name in built_in_tasks():
        return " ".join(quoted)
    file = locate(name) if name.startswith(("/", "~")) else beside / name
    (folder / "task.yaml").write_bytes(_checked_task(file, words))
    return " ".join([quoted[0], '"$PWD"/task.yaml', *quoted[2:]])


def _checked_task(file: Location, words: list[str]) -> bytes:
    """Its mistakes are told before a cluster is woken, and a file of notes is not sent for one."""
    changes = [given.partition("=") for flag, given in pairwise(words) if flag == "--set"]
    load_task(file, {key: parse_yaml(value, f"--set {key}") for key, _, value in changes})
    return file.read_bytes()


def _described(info: Any, result: dict[str, Any] | None = None) -> Submitted:
    code = info.driver_exit_code
    if info.status.is_terminal():
        code = {"SUCCEEDED": 0, "STOPPED": STOPPED}.get(info.status.value, code or 1)
    started = datetime.fromtimestamp(info.start_time // 1000, UTC)
    code = 128 - code if code and code < 0 else code
    return Submitted(info.submission_id, info.status.value.lower(), started, code, result)
