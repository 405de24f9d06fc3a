"""The thin layer over Ray Data. A stage is a function from one Arrow table to another, so it
runs in this process just as well."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from clinray.runtime.cluster import Cluster, connect, on_cluster, ray_is_asked_for
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location
from clinray.runtime.reach import seen_by_workers

Stage = Callable[[pa.Table], pa.Table]

# With a GPU, `map_batches` refuses these. `map_batches_internal` is the same without that check.
WHOLE_BLOCKS = {"batch_size": None, "batch_format": "pyarrow"}
# Few enough threads to scale well, and enough that a big node holds few copies of the weights.
MOST_THREADS = 4
# Ray and its workers take some seconds to start, which a shorter job would never win back.
RAY_FROM_SECONDS = 30
SECONDS_A_PROCESS = 3
PIECE_BYTES = 16_000_000


def worth_ray(seconds_here: float, *touching: Location, aside: bool = False) -> bool:
    """Whether to give Ray a job that would take this long in this process.

    One that touches files which only this machine has stays here. So does a short one that is
    `aside` from a command's main work, even if the user has asked for Ray.
    """
    if seconds_here <= RAY_FROM_SECONDS and (aside or not ray_is_asked_for()):
        return False
    return not on_cluster() or all(map(seen_by_workers, touching))


def fan_out(
    stage: Stage, blocks: Sequence[pa.Table], *, on_ray: bool, use_gpus: bool = False
) -> Iterator[pa.Table]:
    """Run `stage` on each block. Results come in any order."""
    if not on_ray or not blocks:
        return _on_threads(stage, blocks)
    resources = {"num_gpus": 1, "num_cpus": 1} if connect().gpus and use_gpus else {}
    return _results(
        _dataset(blocks).map_batches_internal(_Call(stage).run, **resources, **WHOLE_BLOCKS)
    )


def _on_threads(stage: Stage, blocks: Sequence[pa.Table]) -> Iterator[pa.Table]:
    """Arrow lets go of the interpreter, so even a job too short for Ray uses several cores."""
    if len(blocks) < 2:
        yield from map(stage, blocks)
        return
    with ThreadPoolExecutor(min(MOST_THREADS, pa.cpu_count())) as pool:
        yield from pool.map(stage, blocks)


def unfold(
    split: Callable[[pa.Table], Iterator[pa.Table]],
    stage: Stage,
    blocks: Sequence[pa.Table],
    *,
    on_ray: bool,
    seconds_here: float,
) -> Iterator[pa.Table]:
    """Run `stage` on the pieces of each block while `split` is still making them, so that one large
    block keeps every core busy. Ray may join pieces, and cut them between rows."""
    if not on_ray or not blocks:
        from joblib import Parallel, cpu_count, delayed

        # Python holds one core at a time. Processes start in a tenth of the time that Ray takes.
        workers = min(cpu_count(), 1 + int(seconds_here / SECONDS_A_PROCESS))
        run = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
        return run(delayed(stage)(piece) for block in blocks for piece in split(block))
    connect()
    dataset = _dataset(blocks)
    dataset.context.target_max_block_size = PIECE_BYTES

    def pieces(block: pa.Table) -> Iterator[pa.Table]:
        yield from split(block)

    # Unequal shares keep Ray from fusing the two, and the reader from taking a core of its own.
    dataset = dataset.map_batches(pieces, num_cpus=0.1, **WHOLE_BLOCKS)
    return _results(dataset.map_batches(_Call(stage).run, num_cpus=0.9, **WHOLE_BLOCKS))


def ahead(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Make each batch on another thread, while the one before is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def through_model(
    prepare: Stage, model: Stage, blocks: Sequence[pa.Table], *, on_ray: bool, is_network: bool
) -> Iterator[pa.Table]:
    """Run `prepare` and then `model` on each block. Each worker keeps its copy of `model`, so
    weights load once. A network can use a GPU or several cores, and any other model one core."""
    if not on_ray or not blocks:
        prepared = map(prepare, blocks)
        return map(model, ahead(prepared) if is_network and _has_gpu() else prepared)
    cluster = connect()
    from ray.data import ActorPoolStrategy

    dataset = _dataset(blocks)
    if is_network and cluster.gpus:
        # One GPU keeps five or more cores tokenizing, so that is a stage of its own.
        dataset = dataset.map_batches(_Call(prepare).run, **WHOLE_BLOCKS)
        stages, workers, threads = [model], cluster.gpus, 1
        resources = {"num_gpus": 1, "num_cpus": 0}
    else:
        workers, threads = cpu_workers(cluster, MOST_THREADS if is_network else 1)
        stages, resources = [prepare, model], {"num_cpus": threads}
    # A pool that may grow starts on whatever is free, where a fixed one waits for all of it.
    workers = min(workers, len(blocks))
    pool = ActorPoolStrategy(min_size=1, initial_size=workers, max_size=workers)
    return _results(
        dataset.map_batches_internal(
            _Call,
            fn_constructor_args=stages,
            fn_constructor_kwargs={"threads": threads},
            compute=pool,
            **resources,
            **WHOLE_BLOCKS,
        )
    )


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def cpu_workers(cluster: Cluster, most_threads: int = MOST_THREADS) -> tuple[int, int]:
    """How many workers, of how many threads each, cover every core."""
    cores = cluster.cores_by_node
    threads = max(t for t in range(1, most_threads + 1) if all(n % t == 0 for n in cores))
    return sum(cores) // threads, threads


class _Call:
    """Stages in a row. Ray logs its functions' reprs, and this one's shows no data."""

    def __init__(self, *stages: Stage, threads: int = 1) -> None:
        self.stages = stages
        self.threads = threads

    def run(self, block: pa.Table) -> pa.Table:
        # The tokenizer would otherwise start a thread for every core, in every worker.
        os.environ["RAYON_NUM_THREADS"] = str(self.threads)
        for stage in self.stages:
            block = stage(block)
        return block

    __call__ = run


def _dataset(blocks: Sequence[pa.Table]) -> Any:
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_blocks(list(blocks))
    dataset.context.enable_progress_bars = False
    dataset.context.raise_original_map_exception = True
    return dataset


def _results(dataset: Any) -> Iterator[pa.Table]:
    from ray.exceptions import RayTaskError

    try:
        yield from dataset.iter_batches(prefetch_batches=0, **WHOLE_BLOCKS)
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        if isinstance(error.cause, FileNotFoundError) and on_cluster():
            raise UserError(
                "A worker cannot see this run's files. Put the data and CLINRAY_STORAGE on S3, or "
                "on a disk that every node mounts at the same path."
            ) from None
        raise
