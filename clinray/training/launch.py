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

from clinray.encoder.devices import best_device
from clinray.encoder.network import WEIGHTS, save_weights
from clinray.runtime.cluster import Cluster, connect
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, files_under, publish, remove_tree
from clinray.runtime.progress import log, progress
from clinray.runtime.s3 import S3Path, arrow_filesystem
from clinray.training.learner import Learner, Problem, steps_an_epoch
from clinray.training.loop import CHECKPOINT, History, read_checkpoint, run_loop
from clinray.training.settings import TrainingSettings

Curves = list[tuple[str, int, float]]

RESTARTS = 3
SECONDS_BETWEEN_NEWS = 1
HISTORY = "history.json"


def fit_weights(
    problem: Problem,
    settings: TrainingSettings,
    checkpoints: Location | None,
    on_curves: Callable[[Curves], None],
) -> dict[str, Tensor]:
    """On Ray Train or, with nowhere to keep checkpoints, in this process."""
    if checkpoints:
        return train_on_ray(problem, settings, checkpoints, on_curves)
    return train_here(problem, settings)


def keep_encoder(weights: dict[str, Tensor], folder: Location) -> dict[str, Tensor]:
    """Save the encoder's weights over those in `folder`, and return the others."""
    inside = "encoder.body."
    encoder = {k.removeprefix(inside): t for k, t in weights.items() if k.startswith(inside)}
    if encoder:
        save_weights(encoder, folder / WEIGHTS)
    return {name: tensor for name, tensor in weights.items() if not name.startswith(inside)}


def train_on_ray(
    problem: Problem,
    settings: TrainingSettings,
    folder: Location,
    on_curves: Callable[[Curves], None],
) -> dict[str, Tensor]:
    """The best weights. Checkpoints go to `folder`, and a run that finds one there resumes."""
    cluster = connect()
    from ray import train
    from ray.train.torch import TorchConfig, TorchTrainer

    from clinray.training.loopback import FileRendezvous

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    workers, resources, threads = plan_workers(cluster, settings)
    log.info("Training on %d %s.", workers, "GPU(s)" if cluster.gpus else "CPU worker(s)")
    if any(name.endswith(CHECKPOINT) for name in files_under(folder)):
        log.info("Resuming from the checkpoint of an earlier run.")
    folder.mkdir(parents=True, exist_ok=True)
    backend = "nccl" if cluster.gpus else "gloo"
    meeting = TemporaryDirectory()
    on_s3 = isinstance(folder, S3Path)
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
            storage_filesystem=arrow_filesystem() if on_s3 else None,
            failure_config=train.FailureConfig(max_failures=RESTARTS),
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
        ),
    )
    steps = steps_an_epoch(problem, settings) * settings.epochs
    with meeting, _following(folder / HISTORY, steps, on_curves), _interruptible():
        try:
            result = trainer.fit()
        except train.TrainingFailedError as error:
            if "out of memory" not in str(error).lower():
                raise
            raise UserError(
                "A training worker ran out of memory. Free the GPU of other jobs, or lower "
                "model.workers or model.chunk_tokens."
            ) from None
    with result.checkpoint.as_directory() as last:
        history, best, _ = read_checkpoint(Path(last))
    if history.diverged:
        remove_tree(folder)
    return _unless_diverged(history, best)


def train_here(problem: Problem, settings: TrainingSettings) -> dict[str, Tensor]:
    """The best weights, from this process alone and with no checkpoint on the way."""
    saved = []

    def keep(checkpoint: Path | None) -> None:
        if checkpoint:
            saved.append(read_checkpoint(checkpoint))

    unbroken = settings.model_copy(update={"checkpoint_seconds": math.inf})
    run_loop(Learner(problem, unbroken, best_device()), None, keep, lambda _: None)
    return _unless_diverged(*saved[-1][:2])


def _unless_diverged(history: History, best: dict[str, Tensor]) -> dict[str, Tensor]:
    if history.diverged:
        raise UserError(
            f"The loss stopped being a number at step {history.step}. "
            "Lower model.learning_rate, or set model.precision to full."
        )
    return best


def plan_workers(cluster: Cluster, settings: TrainingSettings) -> tuple[int, dict[str, float], int]:
    """How many workers, what each reserves, and its threads."""
    nodes = cluster.cores_by_node
    workers = settings.workers or min(cluster.gpus or len(nodes), settings.batch_size)
    if workers > cluster.gpus > 0:
        raise UserError(f"model.workers is {workers}, and there are {cluster.gpus} GPUs. Lower it.")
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
        if history.finished or time.monotonic() - told > SECONDS_BETWEEN_NEWS:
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
def _following(file: Location, steps: int, on_curves: Callable[[Curves], None]) -> Iterator[None]:
    """Pass on the leader's progress while Ray Train holds this thread."""
    ended, passed_on = Event(), 0

    def catch_up() -> None:
        nonlocal passed_on
        if file.is_file():
            history = History(**json.loads(file.read_bytes()))
            show(history.step)
            if new := history.curves[passed_on:]:
                on_curves([(name, step, value) for name, step, value in new])
                passed_on += len(new)

    def follow() -> None:
        while not ended.wait(SECONDS_BETWEEN_NEWS):
            with suppress(Exception):  # what fails here is sent again, and at the end for good
                catch_up()

    with progress("Training", steps) as show:
        follower = Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()
        catch_up()
