"""From MIMIC's files to a cohort, beside a pandas script, on synthetic hospitals of two sizes.

python benchmarks/cohort.py FOLDER --notes 200000 --notes 2000000
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import typer

import clinray
from clinray.tasks.files import load_task

TASK = "opioid-prescription"
# MIMIC-III's proportions: 35 notes a stay, of about 1,900 characters.
SIZE = {"notes_a_stay": 35, "words_a_note": 290}
NOTES_A_PATIENT = 43.5


def measure(*commands: list) -> str:
    """The time of these commands in a row, and the peak memory of all their processes together."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
        if process.returncode:
            return f"failed with {process.returncode} at {peak / 2**30:.1f} GiB"
    return f"{time.perf_counter() - start:7.1f} s{peak / 2**30:7.1f} GiB"


def main(folder: Path, notes: list[int] | None = None) -> None:
    for count in notes or [200_000, 2_000_000]:
        mimic, out = folder / f"mimic-{count}", folder / f"results-{count}"
        if not mimic.exists():
            clinray.synth(mimic, format="mimic3", patients=round(count / NOTES_A_PATIENT), **SIZE)
        cohort = ["-m", "clinray", "cohort", TASK, "--out", out / "cohort", "--data"]
        ingest = ["-m", "clinray", "ingest", mimic, "--out", out / "records"]
        peer = [Path(__file__).with_name("pandas_cohort.py"), mimic, out / "pandas.parquet"]
        print(f"\nAbout {count:,} notes")
        print("  ingest, then cohort", measure(ingest, [*cohort, out / "records"]), flush=True)
        print("  cohort alone       ", measure([*cohort, mimic]), flush=True)
        print("  pandas             ", measure([*peer, *load_task(TASK).label.drugs]), flush=True)
        with suppress(FileNotFoundError):
            print("  the same cohort:", agree(out / "cohort/examples", out / "pandas.parquet"))


def agree(examples: Path, peer: Path) -> bool:
    """In members, labels, and the numbers of notes and events."""
    ours = pd.read_parquet(examples).astype({"example_id": int, "label": int})
    both = ours.set_index("example_id"), pd.read_parquet(peer)
    sizes = [
        rows[["notes", "events"]].map(len, "ignore").fillna(0).assign(label=rows["label"])
        for rows in both
    ]
    return sizes[0].sort_index().astype(int).equals(sizes[1].sort_index().astype(int))


if __name__ == "__main__":
    typer.run(main)
