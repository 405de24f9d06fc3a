"""The folder that `concepts annotate` writes, and `concepts distill` reads."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.concepts.annotator import Annotator, Config
from clinray.concepts.verdicts import UNMENTIONED, Reason, Verdict
from clinray.records.lists import unnest
from clinray.records.parts import Parts
from clinray.runtime.files import Location

JUDGED_BY, SPEED = "annotator.json", "speed.json"
QUOTES = pa.list_(pa.struct([("start", pa.int64()), ("end", pa.int64())]))
VERDICT = pa.struct([("concept", pa.int64()), ("reason", pa.string()), ("quotes", QUOTES)])
ANNOTATIONS = pa.schema(
    [
        *((name, pa.string()) for name in ("note_id", "concept", "answer", "reason")),
        ("quotes", QUOTES),
        ("input_hash", pa.string()),
    ]
)


def judged_by(folder: Location) -> Config:
    return Config.read(folder / JUDGED_BY)


def annotation_rows(
    annotator: Annotator, notes: pd.DataFrame, verdicts: pa.ChunkedArray
) -> dict[str, Any]:
    """A row for every note and concept. Workers send only what is mentioned."""
    statements = pa.array([concept.statement for concept in annotator.config.concepts])
    found, each = unnest(verdicts)
    found = pa.concat_arrays([found, pa.array([(0, *UNMENTIONED)], VERDICT)])
    places = np.full((len(notes), len(statements)), len(found) - 1)
    places[np.arange(len(notes)).repeat(each), found.field("concept")[:-1]] = np.arange(each.sum())
    answers = pa.array([Reason(r).answer for r in found.field("reason").to_pylist()])
    return {
        **{n: notes[n].to_numpy().repeat(len(statements)) for n in ("note_id", "input_hash")},
        "concept": statements.take(np.tile(np.arange(len(statements)), len(notes))),
        "answer": answers.take(places.ravel()),
        **{name: found.field(name).take(places.ravel()) for name in ("reason", "quotes")},
    }


def with_verdicts(notes: pd.DataFrame, source: Location) -> pd.DataFrame:
    """The notes that were annotated as they now are, with the teacher's `verdicts` as JSON."""
    rows = Parts(source / "annotations", ANNOTATIONS).read()
    done = notes[notes["input_hash"].isin(rows["input_hash"].unique().to_pandas())]
    numbers = {concept.statement: n for n, concept in enumerate(judged_by(source).concepts)}
    found: dict[str, list] = {name: [] for name in done["input_hash"]}
    for row in rows.filter(pc.field("reason") != str(Reason.UNMENTIONED)).to_pylist():
        quotes = [list(quote.values()) for quote in row["quotes"]]
        found.get(row["input_hash"], []).append([numbers[row["concept"]], row["reason"], quotes])
    return done.assign(verdicts=[json.dumps(found[name]) for name in done["input_hash"]])


def parse_verdicts(stored: str) -> dict[int, Verdict]:
    return {
        n: Verdict(Reason(why), tuple(map(tuple, quotes))) for n, why, quotes in json.loads(stored)
    }
