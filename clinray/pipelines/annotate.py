"""`concepts annotate`: each note's answer to each concept."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from clinray.concepts.annotations import (
    ANNOTATIONS,
    JUDGED_BY,
    SPEED,
    VERDICT,
    annotation_rows,
    judged_by,
)
from clinray.concepts.annotator import Annotator
from clinray.concepts.lists import read_concepts
from clinray.concepts.server import Estimate
from clinray.concepts.verdicts import Failure
from clinray.models.answering import Answering, judging_pace, some_notes
from clinray.pipelines.inference import map_examples, with_examples
from clinray.pipelines.notes import index_notes
from clinray.pipelines.rejects import record_rejects
from clinray.records.lists import unnest
from clinray.records.outputs import claim
from clinray.records.parts import Parts
from clinray.runtime.cluster import on_cluster
from clinray.runtime.files import Location, PathLike, locate, publish
from clinray.runtime.storage import working_folder
from clinray.tasks.files import load_judging


@dataclass(frozen=True)
class Annotated:
    """`pairs` are of a sentence and a concept, and `judged` those that retrieval let through. A
    `failed` note has no rows, and the next run tries it again."""

    annotations: Location
    annotated: int = 0
    skipped: int = 0
    failed: int = 0
    rejected: int = 0
    pairs: int = 0
    judged: int = 0
    estimate: Estimate | None = None
    alarm: str | None = None


def concepts_annotate(
    concepts: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    set: Mapping[str, Any] | None = None,
    only_estimate: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Annotated:
    """Write each note's answer to each concept to `out/annotations`.

    `concepts` is a list's file, a starter list's name, or a task file. `set` changes the keys under
    `judge` and `retrieval`. A second run does only the notes that are new, changed or failed.
    """
    settings, folder = load_judging(concepts, set), locate(out)
    listed = read_concepts(settings.concepts)
    with working_folder() as work:
        index = index_notes(data, work, columns, as_written=True)
        index = index.assign(note_id=index["example_id"])
        annotator = Annotator.build(settings, listed, work / "annotator", whole=on_cluster())
        if only_estimate:  # the folder stays free for other settings
            sound = index[index["left_out"].isna()]
            return Annotated(folder / "annotations", estimate=Answering(annotator).estimate(sound))
        with claim(
            folder, {"job": "annotate", "concepts and judge": annotator.fingerprint}
        ) as output:
            annotations = output.parts("annotations", ANNOTATIONS)
            done = annotations.is_latest(index, "note_id", ["input_hash"])
            due = index[~done & index["left_out"].isna()]
            if (folder / JUDGED_BY).is_file():
                annotator = annotator.with_thresholds(judged_by(folder).thresholds)
            elif len(due):
                annotator = annotator.fitted_to(partial(some_notes, due))
                publish(folder / JUDGED_BY, annotator.config.model_dump_json().encode())
            estimate = Answering(annotator).estimate(due)
            annotations.remove("note_id", index["note_id"][~done])
            rejected, alarm = record_rejects(index, output, "note_id", len(due))
            began = time.monotonic()
            counts, causes = _annotate(annotator, due, annotations)
            if len(due) and not causes:
                speed = {"notes_a_second": len(due) / (time.monotonic() - began)}
                publish(folder / SPEED, json.dumps(speed).encode())
    if failed := causes.total():
        alarm = (
            f"The judge left {failed:,} notes unfinished, most for one cause: "
            f"{causes.most_common(1)[0][0]}. Run this again; no answer is asked for twice."
        )
    return Annotated(
        annotations=annotations.folder,
        annotated=len(due) - failed,
        skipped=int(done.sum()),
        failed=failed,
        rejected=rejected,
        pairs=counts["pairs"],
        judged=counts["judged"],
        estimate=estimate,
        alarm=alarm,
    )


def _annotate(
    annotator: Annotator, due: pd.DataFrame, annotations: Parts
) -> tuple[Counter[str], Counter[str]]:
    """Returns the counts of pairs, and of the notes that failed by their cause."""
    counts, causes = Counter[str](), Counter[str]()
    stages = with_examples, partial(_judge, annotator)
    with annotations.adding() as add:
        for rows, result in map_examples(stages, judging_pace(annotator), due, "Judging"):
            counts.update(
                {name: int(result[name].to_numpy().sum()) for name in ("pairs", "judged")}
            )
            causes.update(result["failure"].drop_null().to_pylist())
            whole = result["failure"].is_null().to_numpy()
            if whole.any():
                add(annotation_rows(annotator, rows[whole], result["verdicts"].filter(whole)))
    return counts, causes


def _judge(annotator: Annotator, examples: pa.Table) -> pa.Table:
    found, verdicts, failures = annotator(unnest(examples["notes"])[0].to_pylist()), [], []
    for note in found.verdicts:
        failures.append(next((v.cause for v in note.values() if isinstance(v, Failure)), None))
        verdicts.append([(n, *v) for n, v in note.items() if not isinstance(v, Failure)])
    return pa.table(
        {
            "number": examples["number"],
            "verdicts": pa.array(verdicts, pa.list_(VERDICT)),
            "failure": pa.array(failures, pa.string()),
            "pairs": found.pairs,
            "judged": found.judged,
        }
    )
