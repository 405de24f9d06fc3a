"""`concepts distill`: a small judge that learns a larger one's answers."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.splits import draw, patients_of
from clinray.concepts.annotations import JUDGED_BY, SPEED, judged_by, parse_verdicts, with_verdicts
from clinray.concepts.annotator import Annotator
from clinray.concepts.settings import DistillSettings, JudgeSettings, JudgingSettings
from clinray.concepts.student import PAIRS, Distillation, pairs_taught
from clinray.concepts.verdicts import ANSWERS, UNMENTIONED
from clinray.encoder.hub import find_encoder
from clinray.models.answering import LOCAL_PACE, Answering
from clinray.pipelines.checkpoints import checkpoints
from clinray.pipelines.inference import map_examples, predict_all, with_examples
from clinray.pipelines.notes import read_notes
from clinray.records.lists import nest, table_of, unnest
from clinray.records.outputs import read_manifest
from clinray.runtime.cluster import on_cluster
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, copy_tree, files_under, locate
from clinray.runtime.progress import log
from clinray.runtime.settings import nested
from clinray.runtime.spool import stow
from clinray.runtime.storage import working_folder
from clinray.training.launch import fit_weights
from clinray.training.settings import LOGISTICS

TEST_SHARE = 0.2
MOST_TESTED = 500  # notes


@dataclass(frozen=True)
class Agreement:
    """With the teacher, over each test note's answer to each concept. Most are no, so `kappa`,
    Cohen's, says more than the `share`."""

    share: float
    kappa: float


@dataclass(frozen=True)
class Distilled:
    """The teacher's speed is that of the last `annotate` into its folder."""

    judge: Location
    pairs: int
    test_notes: int
    before: Agreement
    after: Agreement
    notes_a_second: float
    teacher_notes_a_second: float | None


def concepts_distill(
    annotated: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    set: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Distilled:
    """Train a local judge on the output of `concepts_annotate`, and write it to the folder `out`.

    `data` has the notes that were annotated. The result is used as `judge.model`.
    """
    settings = DistillSettings.parse(nested({}, set or {}), "--set")
    source, folder = locate(annotated), locate(out)
    if (read_manifest(source) or {}).get("job") != "annotate" or not (source / JUDGED_BY).is_file():
        raise UserError(f"{source} holds no annotations. Give the --out of `concepts annotate`.")
    if folder.is_file() or files_under(folder):
        raise UserError(f"{folder} holds other files. Give a new or empty folder.")
    teacher = judged_by(source)
    with working_folder() as work:

        def annotator_of(judge: Location) -> Annotator:
            given = JudgingSettings(
                judge=JudgeSettings(model=str(judge)), retrieval=teacher.retrieval
            )
            built = Annotator.build(given, teacher.concepts, work / f"by-{judge.name}", whole=False)
            return built.with_thresholds(teacher.thresholds)

        notes = with_verdicts(read_notes(data, work, columns, as_written=True)[0], source)
        luck = draw(patients_of(notes), "distill")
        test, taught = notes[luck < TEST_SHARE][:MOST_TESTED], notes[luck >= TEST_SHARE]
        student = find_encoder(settings.encoder)
        if on_cluster():
            copy_tree(student, work / "student")
            student = work / "student"
        places = _places_of_pairs(annotator_of(student), taught, settings.most_pairs, work)
        if test.empty or not places["entailed"].any():
            raise UserError(
                f"Of {len(notes):,} annotated notes in {data}, too few have a paraphrased "
                "finding to learn from, or are left to test on. Annotate more."
            )
        problem = Distillation(
            source=student,
            name=settings.encoder,
            rank=settings.rank,
            seed=settings.seed,
            places=pa.Table.from_pandas(places[["part", "offset"]], preserve_index=False),
            sizes=np.ones(len(places), int),
            held_out=np.zeros(len(places), bool),
        )
        problem.build().save({}, work / "before")
        lesson = [
            settings.model_dump_json(exclude=LOGISTICS),
            *taught["input_hash"],
            *taught["verdicts"],
        ]
        with checkpoints("distill", repr([teacher, lesson])) as kept:
            log.info("Learning from %s pairs.", f"{len(places):,}")
            weights = fit_weights(problem, settings, kept, lambda _: None)
            problem.build().save(weights, work / "after")
            copy_tree(work / "after", folder)
        (before, _), (after, speed) = (
            _test(annotator_of(work / n), test) for n in ("before", "after")
        )
    theirs = json.loads((source / SPEED).read_bytes()) if (source / SPEED).is_file() else {}
    return Distilled(
        folder, len(places), len(test), before, after, speed, theirs.get("notes_a_second")
    )


def _places_of_pairs(
    annotator: Annotator, notes: pd.DataFrame, most: int, work: Location
) -> pd.DataFrame:
    stages = with_examples, partial(_pairs, annotator, work / "pairs")
    pace, places = replace(LOCAL_PACE, core=5 * LOCAL_PACE.core), [pd.DataFrame({"entailed": []})]
    for rows, result in map_examples(stages, pace, notes, "Retrieving", ["verdicts"]):
        pairs, each = unnest(result["pairs"])
        places.append(
            pa.table(pairs).to_pandas().assign(note=rows["input_hash"].to_numpy().repeat(each))
        )
    if len(found := pd.concat(places[1:] or places)):  # in an order that Ray's does not change
        found = found.sort_values("note", kind="stable")
    return found[:most]


def _pairs(annotator: Annotator, folder: Location, examples: pa.Table) -> pa.Table:
    asked, by_note = annotator.questions(unnest(examples["notes"])[0].to_pylist()), []
    for (_, questions), verdicts in zip(
        asked, map(parse_verdicts, examples["verdicts"].to_pylist()), strict=True
    ):
        by_note.append(
            [p for n, q in questions.items() for p in pairs_taught(q, verdicts.get(n, UNMENTIONED))]
        )
    pairs = table_of([pair for pairs in by_note for pair in pairs], PAIRS)
    places = pa.table({**stow(pairs, folder), "entailed": pairs["entailed"]}).to_struct_array()
    lists = nest(places.combine_chunks(), np.array(list(map(len, by_note))))
    return pa.table({"number": examples["number"], "pairs": lists})


def _test(annotator: Annotator, notes: pd.DataFrame) -> tuple[Agreement, float]:
    from sklearn.metrics import cohen_kappa_score

    began = time.monotonic()
    ours = predict_all(Answering(annotator), notes, "Testing")
    speed, theirs = len(notes) / (time.monotonic() - began), np.zeros_like(ours)
    for row, verdicts in zip(theirs, map(parse_verdicts, notes["verdicts"]), strict=True):
        row[list(verdicts)] = [ANSWERS.index(verdict.answer) for verdict in verdicts.values()]
    share = float((ours == theirs).mean())
    kappa = 1.0 if share == 1 else float(cohen_kappa_score(ours.ravel(), theirs.ravel()))
    return Agreement(share, kappa), speed
