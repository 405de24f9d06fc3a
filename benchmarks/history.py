"""A night of new notes on top of a long history, beside the same night on top of none.

    python benchmarks/history.py MODEL OUT

MODEL reads single notes; an n-gram model is the hardest case, as its own work is least. OUT is a
new folder, on a disk or on S3. The history is scored for real, in parts of about 1,000 rows.
"""

import subprocess
import sys
from itertools import count
from unittest import mock

import numpy as np
import pandas as pd
import typer
from harness import race, show

import clinray
from clinray.runtime.files import locate

WORDS = "pain wound stable denies fever cough seen today normal mild left right"
NOTES_A_FILE = 10_000


def main(
    model: str, out: str, history: int = 1_000_000, night: int = 1000, rounds: int = 3
) -> None:
    root, random, numbers = locate(out), np.random.default_rng(0), count()

    def write(folder: str, notes: int) -> str:
        number = next(numbers)
        texts = list(map(" ".join, random.choice(WORDS.split(), (notes, 60))))
        table = pd.DataFrame({"note_id": [f"{number}-{i}" for i in range(notes)], "text": texts})
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / f"{number}.csv").write_bytes(table.to_csv(index=False).encode())
        return f"{root / folder}/{number}.csv"

    def score(data: str, scored: str) -> None:
        command = ["-m", "clinray", "score", model, "--data", data, "--out", str(root / scored)]
        ran = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        assert f"Scored {night:,} " in ran.stdout, ran.stderr

    def growing() -> None:
        write("landing", night)
        score(str(root / "landing"), "scored")

    for _ in range(history // NOTES_A_FILE):
        write("landing", NOTES_A_FILE)
    with (
        mock.patch("clinray.records.parts.SECONDS_BETWEEN_PARTS", 0),
        mock.patch("clinray.pipelines.inference.LARGEST_BLOCK", 370_000),
    ):
        clinray.score(model, root / "landing", root / "scored")
    contenders = {
        "on top of none": lambda: score(write("nights", night), f"fresh-{next(numbers)}"),
        "on top of the history": lambda: score(write("nights", night), "scored"),
        "and the source still holds the history": growing,
    }
    show("The first night after the backfill", race(contenders, 1), night, "notes")
    show("Later nights", race(contenders, rounds), night, "notes")


if __name__ == "__main__":
    typer.run(main)
