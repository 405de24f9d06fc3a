"""`embed` and `score` as users meet them, start-up included, beside a transformers script.

    python benchmarks/commands.py NOTES MODEL --notes 10 --notes 1000

MODEL is a registered hierarchical model, such as t-stage@champion. The rest use its encoder.
"""

import os
import subprocess
import sys
import uuid
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from harness import race, sample_notes, show

from clinray.registry.store import tracking_uri
from clinray.registry.versions import find_model

API = "import sys, clinray; clinray.score(*sys.argv[1:])"
MLFLOW = """
import sys, mlflow, pandas
model, notes, out = sys.argv[1:]
mlflow.pyfunc.load_model(f"models:/{model}").predict(pandas.read_csv(notes)).to_parquet(out)
"""


def main(source: Path, model: str, notes: list[int] | None = None, rounds: int = 1) -> None:
    with TemporaryDirectory() as work:
        encoder = find_model(model, Path(work)).bundle.manifest.task.model.encoder
        file, peer = f"{work}/notes.csv", str(Path(__file__).with_name("peers.py"))
        clinray = ["-m", "clinray"]
        commands = {
            "clinray embed": [
                *clinray,
                "embed",
                "--data",
                file,
                "--encoder",
                encoder,
                "--out",
                ...,
            ],
            "clinray score": [*clinray, "score", model, "--data", file, "--out", ...],
            "clinray.score in Python": ["-c", API, model, file, ...],
            "the MLflow model": ["-c", MLFLOW, model, file, ...],
            "transformers, padded": [peer, file, encoder, ..., "stock"],
            "transformers, sorted by length": [peer, file, encoder, ..., "careful"],
        }

        def run(arguments: list) -> None:
            """`...` stands for a fresh place for the results."""
            filled = [f"{work}/{uuid.uuid4()}" if a is ... else a for a in arguments]
            environment = os.environ | {
                "MLFLOW_TRACKING_URI": tracking_uri(),
                "HF_HUB_OFFLINE": "1",
            }
            ran = subprocess.run([sys.executable, *filled], capture_output=True, env=environment)
            assert ran.returncode in (0, 3), ran.stderr  # other notes may raise the drift alarm

        for count in notes or [10, 1000]:
            sample_notes(source, count).to_csv(file, index=False)
            seconds = race({name: partial(run, c) for name, c in commands.items()}, rounds)
            show(f"{count:,} notes with {encoder}", seconds, count, "notes")


if __name__ == "__main__":
    typer.run(main)
