"""What holds back more GPUs: what the driver itself spends as notes get longer, how fast it
writes vectors, and how fast a core tokenizes.

python benchmarks/driver.py NOTES
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import typer
from harness import race, sample_notes, show

from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import EncoderSettings
from clinray.models.embedding import Embedder
from clinray.pipelines.demo import ENCODER
from clinray.pipelines.embed import EMBEDDINGS
from clinray.records.outputs import claim

TASK = """{name: driver, label: {column: label}, model: {kind: ngram}, one_note_per_patient: true,
costs: {false_positive: 10, false_negative: 5, review: 1}}"""
# Even a side job goes to Ray, as it does once the input is large.
MEASURED = """
import pathlib, re, time, clinray, clinray.runtime.stages
clinray.runtime.stages.RAY_FROM_SECONDS = -1
clinray.{}
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(f"{{time.process_time():.1f}} s of CPU, {{int(peak) / 2**20:.2f}} GiB")
"""
NOTES_A_BLOCK, BLOCKS = 2000, 50
CALLS = [
    "cohort('task.yaml', 'notes.parquet', 'cohort')",
    "train('task.yaml', 'notes.parquet')",
    "score('driver/1', 'notes.parquet', 'scored')",
    "acronyms_definitions('notes.parquet', 'definitions')",
    f"embed('notes.parquet', 'embedded', encoder='{ENCODER}', chunk_tokens=64)",
]


def ceilings(source: Path, work: Path, encoder: str = "google-bert/bert-base-cased") -> None:
    os.environ["RAYON_NUM_THREADS"] = "1"
    import_encoder(EncoderSettings(encoder=encoder), work / "encoder")
    examples = pa.table({"notes": [[text] for text in sample_notes(source, 1000)["text"]]})
    tokenize = partial(Embedder(work / "encoder").prepare, examples)
    tokens = int(tokenize()["tokens"].to_numpy().sum())
    show("Tokenizing on one core", race({encoder: tokenize}, 3), tokens, "tokens")

    ids = pd.Series(map(str, range(NOTES_A_BLOCK)))
    vectors = np.random.default_rng(0).standard_normal(NOTES_A_BLOCK * 768, np.float32)
    block = {"note_id": ids, "input_hash": ids}
    block["embedding"] = pa.FixedSizeListArray.from_arrays(vectors, 768)

    def write() -> None:
        with claim(work / "out", {}) as output, output.parts("vectors", EMBEDDINGS).adding() as add:
            for _ in range(BLOCKS):
                add(block)

    show("Writing vectors", race({"of 768 numbers": write}, 3), BLOCKS * NOTES_A_BLOCK, "notes")


def main(source: Path, notes: int = 1000) -> None:
    for joined in (1, 10):
        texts = sample_notes(source, notes * joined)
        table = texts.groupby(texts.index // joined).agg({"note_id": "first", "text": "\n".join})
        print(f"\n{notes:,} notes of {table['text'].str.len().sum():,} characters")
        with TemporaryDirectory() as work:
            table.assign(label=np.arange(notes) % 2).to_parquet(f"{work}/notes.parquet")
            Path(work, "task.yaml").write_text(TASK)
            env = os.environ | {"CLINRAY_HOME": f"{work}/home", "RAY_ADDRESS": "local"}
            for call in CALLS:
                command = [sys.executable, "-c", MEASURED.format(call)]
                used = subprocess.check_output(command, cwd=work, env=env, text=True)
                print(f"  {call.partition('(')[0]:<24}{used}", end="", flush=True)
    with TemporaryDirectory() as work:
        ceilings(source, Path(work))


if __name__ == "__main__":
    typer.run(main)
