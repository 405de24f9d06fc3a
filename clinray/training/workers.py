"""The loop on Ray Train, which places the workers and restarts them after a failure."""

import json
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import torch
from torch import Tensor

from clinray.runtime.cluster import Cluster, connect
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, publish
from clinray.runtime.progress import log
from clinray.runtime.s3 import S3Path, arrow_filesystem
from clinray.training.learner import Learner, Problem
from clinray.training.loop import History, read_checkpoint, run_loop
from clinray.training.settings import TrainingSettings

RESTARTS = 3
STARTS = 60  # of a minute each; Ray would wait for ever for workers that cannot come
SECONDS_BETWEEN_NEWS = 1
HISTORY = "history.json"


def train_on_ray(
    problem: Problem, settings: TrainingSettings, folder: Location, tell: Callable[[History], None]
) -> tuple[History, dict[str, Tensor]]:
    """As `run_loop`. Checkpoints go to `folder`, and a run that finds one there resumes."""
    cluster = connect()
    from ray import train
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    from clinray.training.loopback import FileRendezvous

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    workers, resources, threads = plan_workers(cluster, settings)
    log.info("Training on %d %s.", workers, "GPU(s)" if cluster.gpus else "CPU worker(s)")
    folder.mkdir(parents=True, exist_ok=True)
    backend = "nccl" if cluster.gpus else "gloo"
    meeting = TemporaryDirectory()
    trainer = TorchTrainer(
        _work,
        train_loop_config={
            "problem": _Opaque(problem),
            "settings": settings,
            "threads": threads,
            "history_file": folder / HISTORY,
        },
        scaling_config=train.ScalingConfig(
            num_workers=workers, use_gpu=bool(cluster.gpus), resources_per_worker=resources
        ),
        torch_config=FileRendezvous(backend, folder=meeting.name)
        if cluster.on_loopback
        else TorchConfig(backend),
        run_config=train.RunConfig(
            name="ray",
            storage_path=str(folder).removeprefix("s3://"),
            storage_filesystem=arrow_filesystem(folder) if isinstance(folder, S3Path) else None,
            failure_config=train.FailureConfig(
                max_failures=RESTARTS, controller_failure_limit=STARTS
            ),
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
        ),
    )
    with meeting, _watching(folder / HISTORY, tell), _interruptible():
        try:
            result = trainer.fit()
        except train.ControllerError as error:
            if not isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise
            raise UserError(
                f"The cluster did not give {workers} workers in time. Free it of other jobs, or "
                "lower `workers` or CLINRAY_GPUS."
            ) from None
    with result.checkpoint.as_directory() as last:
        return read_checkpoint(Path(last))[:2]


def plan_workers(cluster: Cluster, settings: TrainingSettings) -> tuple[int, dict[str, float], int]:
    """How many workers, what each reserves, and its threads."""
    nodes = cluster.cores_by_node
    workers = settings.workers or min(cluster.gpus or len(nodes), settings.batch_size)
    if workers > cluster.gpus > 0:
        raise UserError(f"`workers` is {workers}, and there are {cluster.gpus} GPUs. Lower it.")
    cores = min(nodes) / -(-workers // len(nodes))
    if cluster.gpus:
        return workers, {"GPU": 1}, max(1, int(cores))
    # Ray takes fractions below one only, and rounds them, so leave a little over.
    return workers, {"CPU": int(cores) or int(cores * 100) / 100}, max(1, int(cores))


class _Opaque:
    """Ray records a run's configuration as text. This keeps labels and places out of it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _work(config: dict[str, Any]) -> None:
    from ray import train
    from ray.train.torch import get_device

    told = -math.inf

    def report(folder: Path | None) -> None:
        train.report({}, train.Checkpoint.from_directory(folder) if folder else None)

    def tell(history: History) -> None:
        nonlocal told
        if time.monotonic() - told > SECONDS_BETWEEN_NEWS:
            publish(config["history_file"], json.dumps(asdict(history)).encode())
            told = time.monotonic()

    torch.set_num_threads(config["threads"])
    device = get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    learner = Learner(config["problem"].value, config["settings"], device)
    checkpoint = train.get_checkpoint()
    with checkpoint.as_directory() if checkpoint else nullcontext() as folder:
        run_loop(learner, Path(folder) if folder else None, report, tell)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting with 0 or 1, and leaves its handler in place."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if stop.code not in (0, 1):
            raise
        raise KeyboardInterrupt from None
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _watching(file: Location, tell: Callable[[History], None]) -> Iterator[None]:
    """Pass on the leader's progress while Ray Train holds this thread."""
    ended = Event()

    def watch() -> None:
        while not ended.wait(SECONDS_BETWEEN_NEWS):
            with suppress(Exception):  # what fails here is told again, and at the end for good
                tell(History(**json.loads(file.read_bytes())))

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
