"""What the benchmarks share: their notes, their clocks and their table."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd
import psutil

from clinray.cohorts.inputs import prepare_texts
from clinray.records.columns import Wanted
from clinray.records.tables import read_whole

ALARM = 3  # other notes than a model's own may raise it


def sample_notes(file: Path, count: int) -> pd.DataFrame:
    """A seeded sample. If the table has too few, repeats get their words turned round, since
    clinray would encode a copy only once."""
    texts = prepare_texts(read_whole(file, Wanted(("text",)))["text"].combine_chunks()).to_pandas()
    texts = texts[texts.str.len() > 0].sample(frac=1, random_state=0).tolist()
    turns = (divmod(n, len(texts)) for n in range(count))
    notes = [" ".join([*(w := texts[n].split(" "))[turn:], *w[:turn]]) for turn, n in turns]
    return pd.DataFrame({"note_id": [f"n{i:07}" for i in range(count)], "text": notes})


def measure(*commands: list) -> tuple[float, float]:
    """Seconds for these arguments to Python in a row, and the most GiB that their processes held
    together. Shared memory is divided among those that share it."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        with TemporaryFile() as errors:
            arguments = [sys.executable, *map(str, command)]
            process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=errors)
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))
                with suppress(psutil.TimeoutExpired):
                    process.wait(min(1, 0.2 + (time.perf_counter() - start) / 10))
            errors.seek(0)
            assert process.returncode in (0, ALARM), errors.read().decode()[-2000:]
    return time.perf_counter() - start, peak / 2**30


def compare(title: str, contenders: dict[str, list[list]]) -> None:
    """Run each once. The last column is its time over the first one's."""
    print(f"\n{title}")
    first = None
    for name, commands in contenders.items():
        seconds, memory = measure(*commands)
        first = first or seconds
        print(f"  {name:<46}{seconds:8.1f} s{memory:7.1f} GiB{seconds / first:8.2f}x", flush=True)


def race(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. Contenders take turns, so that a busy spell slows them alike."""
    import torch

    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def show(title: str, seconds: dict[str, float], amount: int, unit: str) -> None:
    """The last column is each contender's time over the first one's."""
    print(f"\n{title}")
    first = next(iter(seconds.values()))
    for name, time_taken in seconds.items():
        rate = f"{amount / time_taken:,.0f} {unit}/s"
        print(f"  {name:<42}{time_taken:8.2f} s{rate:>22}{time_taken / first:8.2f}x", flush=True)
