"""What the benchmarks share: their notes, their clock and their table."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch

from clinray.cohorts.inputs import prepare_texts
from clinray.records.columns import Wanted
from clinray.records.tables import read_whole


def sample_notes(file: Path, count: int) -> pd.DataFrame:
    """A seeded sample, with repeats only if the table has too few."""
    texts = prepare_texts(read_whole(file, Wanted(("text",)))["text"].combine_chunks()).to_pandas()
    texts = texts.sample(count, replace=count > len(texts), random_state=0)
    return pd.DataFrame({"note_id": [f"n{i:07}" for i in range(count)], "text": texts.to_numpy()})


def race(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. Contenders take turns, so that a busy spell slows them alike."""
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
