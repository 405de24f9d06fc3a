"""What the driver itself spends as notes get longer, with all work sent to Ray.

python benchmarks/driver.py NOTES
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from harness import sample_notes

from clinray.pipelines.demo import ENCODER

TASK = """{name: driver, label: {column: label}, model: {kind: ngram}, one_note_per_patient: true,
costs: {false_positive: 10, false_negative: 5, review: 1}}"""
# Even a side job goes to Ray, as it does once the input is large.
MEASURED = """
import resource, sys, clinray, clinray.runtime.stages
clinray.runtime.stages.RAY_FROM_SECONDS = -1
clinray.{}
used = resource.getrusage(resource.RUSAGE_SELF)
print(f"{{used.ru_utime + used.ru_stime:.1f}} s of CPU, {{used.ru_maxrss / 2**20:.2f}} GiB")
"""
CALLS = [
    "cohort('task.yaml', 'notes.parquet', 'cohort')",
    "train('task.yaml', 'notes.parquet')",
    "score('driver/1', 'notes.parquet', 'scored')",
    "acronyms_definitions('notes.parquet', 'definitions')",
    f"embed('notes.parquet', 'embedded', encoder='{ENCODER}', chunk_tokens=64)",
]


def main(source: Path, notes: int = 1000) -> None:
    for joined in (1, 10):
        texts = sample_notes(source, notes * joined)
        table = texts.groupby(texts.index // joined).agg({"note_id": "first", "text": "\n".join})
        print(f"\n{notes:,} notes of {table['text'].str.len().sum():,} characters")
        with TemporaryDirectory() as work:
            table.assign(label=np.arange(notes) % 2).to_parquet(f"{work}/notes.parquet")
            Path(work, "task.yaml").write_text(TASK)
            env = os.environ | {"CLINRAY_HOME": f"{work}/home"}
            for call in CALLS:
                command = [sys.executable, "-c", MEASURED.format(call)]
                used = subprocess.check_output(command, cwd=work, env=env, text=True)
                print(f"  {call.partition('(')[0]:<24}{used}", end="", flush=True)


if __name__ == "__main__":
    typer.run(main)
