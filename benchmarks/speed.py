"""Every feature as users meet it, start-up included: through the command, the Python function and
the MLflow model, on a small and a large input, beside its peers, with peak memory.

    python benchmarks/speed.py NOTES ARCHIVES SENSES --work FOLDER [--only embed] [--size small]

NOTES is a table of notes, ARCHIVES a folder of PubMed Central's, and SENSES an inventory. Inputs
and models are made in FOLDER once. Some peers run only if installed:

    pip install polars duckdb pubmed_parser abbreviations pyab3p
"""

import io
import os
import re
import shutil
import tarfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from harness import compare, sample_notes
from isal import igzip

import clinray
from clinray.concepts.lists import starter_lists
from clinray.registry.store import tracking_uri
from clinray.tasks.files import load_task
from clinray.training.settings import TrainingSettings

# Small and large: notes, or for `mine` copies of the articles, or for `thresholds` cases.
SIZES = {
    "ingest": (200_000, 2_000_000),
    "cohort": (200_000, 2_000_000),
    "mine": (1, 10),
    "expand": (10, 1000),
    "embed": (10, 1000),
    "train": (40, 400),
    "annotate": (10, 100),
    "thresholds": (1000, 1_000_000),
    "score": (10, 1000),
}
PEERS = Path(__file__).with_name("peers")
COHORT = "opioid-prescription"
# MIMIC-III's proportions: 35 notes a stay, of about 1,900 characters.
HOSPITAL, NOTES_A_PATIENT = {"notes_a_stay": 35, "words_a_note": 290}, 43.5
HELD_OUT = 30  # notes to calibrate on, and as many to test
MLFLOW = """
import sys, mlflow, pandas
model, notes, out = sys.argv[1:]
mlflow.pyfunc.load_model(f"models:/{model}").predict(pandas.read_parquet(notes)).to_parquet(out)
"""

Contenders = dict[str, list[list]]


def command(*words: Any) -> list:
    return ["-m", "clinray", *words]


def function(name: str, *arguments: Any, **options: Any) -> list:
    return ["-c", f"import clinray; clinray.{name}(*{list(map(str, arguments))}, **{options})"]


@dataclass(frozen=True)
class Bench:
    source: Path
    archives: Path
    senses: Path
    work: Path
    encoder: str

    def ingest(self, notes: int) -> Contenders:
        mimic = self._mimic(notes)
        return {
            "ingest": [command("ingest", mimic, "--out", self.out)],
            "in Python": [function("ingest", mimic, self.out)],
            **{
                f"{name}, CSV to Parquet": [[PEERS / "ingesting.py", mimic, self.out, name]]
                for name in filter(find_spec, ["pandas", "duckdb", "polars"])
            },
        }

    def cohort(self, notes: int) -> Contenders:
        mimic, drugs = self._mimic(notes), load_task(COHORT).label.drugs
        return {
            "cohort": [command("cohort", COHORT, "--data", mimic, "--out", self.out)],
            "in Python": [function("cohort", COHORT, mimic, self.out)],
            **{
                name: [[PEERS / f"cohort_{name}.py", mimic, self.out, *drugs]]
                for name in filter(find_spec, ["pandas", "polars"])
            },
        }

    def mine(self, copies: int) -> Contenders:
        corpus = self.archives if copies == 1 else self._one_archive(copies)
        mine = command("acronyms", "mine", corpus, "--out", self.out)
        pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        return {
            "acronyms mine": [mine],
            "in Python, on one core": [
                ["-c", pinned + function("acronyms_mine", corpus, self.out)[1]]
            ],
            **{
                f"pubmed_parser with {finder}": [[PEERS / "mining.py", corpus, finder]]
                for finder in filter(find_spec, ["abbreviations", "pyab3p"])
            },
        }

    def expand(self, count: int) -> Contenders:
        notes, model = self._notes(count), self._expander()
        return {
            "acronyms expand": [
                command("acronyms", "expand", model, "--data", notes, "--out", self.out)
            ],
            "in Python": [function("acronyms_expand", model, notes, self.out)],
            "the MLflow model": [["-c", MLFLOW, model, notes, self.out]],
            "transformers, capitals only": [
                [PEERS / "expanding.py", notes, self.senses, self.encoder, self.out]
            ],
        }

    def embed(self, count: int) -> Contenders:
        notes = self._notes(count)
        embed = command("embed", "--data", notes, "--encoder", self.encoder, "--out")
        peer = [PEERS / "encoding.py", notes, self.encoder]
        return {
            "embed": [[*embed, self.out]],
            "in Python, in reduced precision": [
                function("embed", notes, self.out, encoder=self.encoder, precision="reduced")
            ],
            "transformers, padded": [[*peer, self.out, "stock"]],
            "transformers, sorted by length": [[*peer, self.out, "careful"]],
            "the same on Ray Data": [[*peer, self.out, "ray"]],
        }

    def train(self, count: int) -> Contenders:
        task, notes = self._task(), self._labelled(count)
        return {
            "train, to a registered model": [command("train", task, "--data", notes)],
            "in Python": [function("train", task, notes)],
            "transformers, the epoch alone": [
                [PEERS / "encoding.py", notes, self.encoder, "", "train"]
            ],
        }

    def annotate(self, count: int) -> Contenders:
        notes, name = self._notes(count), "liver-disorders"
        return {
            "concepts annotate": [
                command("concepts", "annotate", name, "--data", notes, "--out", self.out)
            ],
            "in Python": [function("concepts_annotate", name, notes, self.out)],
            "transformers": [[PEERS / "annotating.py", notes, starter_lists()[name], self.out]],
        }

    def thresholds(self, count: int) -> Contenders:
        truth, luck = np.random.default_rng(0).random((2, count))
        cases = pd.DataFrame({"score": truth**2, "label": 1 * (luck < truth)})
        cases.to_parquet(file := self.work / f"scores-{count}.parquet")
        costs = {"false_positive": 10, "false_negative": 5, "review": 1}
        options = [f"--{name.replace('_', '-')}={cost}" for name, cost in costs.items()]
        return {
            "thresholds": [command("thresholds", "--scores", file, *options)],
            "in Python": [function("thresholds", scores=str(file), **costs)],
            "a grid in numpy, uncalibrated": [[PEERS / "searching.py", file]],
        }

    def score(self, count: int) -> Contenders:
        """Its peers only encode the same chunks."""
        notes, model, reduced = self._notes(count), self._model("mixed"), self._model("reduced")
        peer = [PEERS / "encoding.py", notes, self.encoder, self.out]
        return {
            "score": [command("score", model, "--data", notes, "--out", self.out)],
            "in Python": [function("score", model, notes, self.out)],
            "the MLflow model": [["-c", MLFLOW, model, notes, self.out]],
            "in reduced precision": [command("score", reduced, "--data", notes, "--out", self.out)],
            "transformers, padded": [[*peer, "stock", TrainingSettings.usual_chunk_tokens]],
            "transformers, sorted by length": [
                [*peer, "careful", TrainingSettings.usual_chunk_tokens]
            ],
        }

    @property
    def out(self) -> Path:
        """A new place each time."""
        (self.work / "results").mkdir(exist_ok=True)
        return self.work / "results" / uuid.uuid4().hex

    def _mimic(self, notes: int) -> Path:
        if not (folder := self.work / f"mimic-{notes}").exists():
            patients = round(notes / NOTES_A_PATIENT)
            clinray.synth(folder, format="mimic3", patients=patients, **HOSPITAL)
        return folder

    def _model(self, precision: str) -> str:
        if not (self.work / "home/reports" / precision).exists():
            changes = {"name": precision, "model.precision": precision}
            clinray.train(self._task(), self._labelled(SIZES["train"][0]), set=changes)
        return f"{precision}/1"

    def _notes(self, count: int) -> Path:
        sample_notes(self.source, count).to_parquet(file := self.work / f"notes-{count}.parquet")
        return file

    def _labelled(self, count: int) -> Path:
        """The labels mean nothing."""
        notes = sample_notes(self.source, count + 2 * HELD_OUT)
        splits = np.repeat(["train", "calibration", "test"], [count, HELD_OUT, HELD_OUT])
        notes = notes.assign(label=notes.index % 2, split=splits, patient_id=notes["note_id"])
        notes.to_parquet(file := self.work / f"labelled-{count}.parquet")
        return file

    def _task(self) -> Path:
        model = f"model: {{encoder: {self.encoder}, epochs: 1}}"
        costs = "costs: {false_positive: 10, false_negative: 5, review: 1}"
        (file := self.work / "task.yaml").write_text(
            f"name: speed\nlabel: {{column: label}}\n{model}\n{costs}"
        )
        return file

    def _expander(self) -> str:
        """Of the inventory alone and not fine-tuned, which changes no timing."""
        if not (self.work / "home/reports/senses").exists():
            mined = clinray.acronyms_mine(self._notes(10), self.out).inventory.parent
            changes = {"encoder": self.encoder, "pairs": 0}
            clinray.acronyms_train(mined, "senses", senses=self.senses, set=changes)
        return "senses/1"

    def _one_archive(self, copies: int) -> Path:
        """With each article so many times, under new ids."""
        folder = self.work / f"articles-{copies}"
        if not folder.exists():
            folder.mkdir()
            with (
                igzip.open(folder / "all.tar.gz", "wb") as packed,
                tarfile.open(fileobj=packed, mode="w|") as archive,
            ):
                for number, xml in enumerate(list(self._articles()) * copies):
                    xml = re.sub(
                        rb'(type="(?:pmc|pmcid|doi)">)[^<]*', rb"\g<1>%d" % number, xml, count=4
                    )
                    entry = tarfile.TarInfo(f"{number}.xml")
                    entry.size = len(xml)
                    archive.addfile(entry, io.BytesIO(xml))
        return folder

    def _articles(self) -> Iterator[bytes]:
        for file in sorted(self.archives.glob("*.tar.gz")):
            with tarfile.open(file) as archive:
                yield from (archive.extractfile(m).read() for m in archive if m.isfile())


def main(
    notes: Path,
    archives: Path,
    senses: Path,
    work: Path = Path(".clinray/speed"),
    only: list[str] | None = None,
    size: list[str] | None = None,
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
) -> None:
    """A size is small, large or a number."""
    work = work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    os.environ["CLINRAY_HOME"] = str(work / "home")
    os.environ["MLFLOW_TRACKING_URI"] = tracking_uri()
    bench = Bench(notes, archives, senses, work, encoder)
    for feature in only or SIZES:
        named = dict(zip(["small", "large"], SIZES[feature], strict=True))
        for count in (int(named.get(name, name)) for name in size or named):
            compare(f"{feature}: {count:,}", getattr(bench, feature)(count))
            shutil.rmtree(work / "results", ignore_errors=True)


if __name__ == "__main__":
    typer.run(main)
