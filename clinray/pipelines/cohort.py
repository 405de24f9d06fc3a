"""`cohort`: a task's examples, and who was left out at each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from clinray.cohorts.inputs import EXAMPLES
from clinray.cohorts.labels import LABEL, label_columns
from clinray.cohorts.settings import KINDS_OF_INPUT
from clinray.pipelines.labelled import read_cohort
from clinray.records.buckets import BYTES_A_SECOND
from clinray.records.outputs import replacing
from clinray.records.parts import write_part
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.stages import fan_out, worth_ray
from clinray.runtime.storage import working_folder
from clinray.tasks.files import load_task

FACTS = ("example_id", "patient_id", "label", "split", "prediction_time")


@dataclass(frozen=True)
class Built:
    """`excluded` is in the order of the steps. `labels` counts by target, then by class."""

    folder: Location
    examples: int
    patients: int
    excluded: dict[str, int]
    labels: dict[str, dict[str, int]]
    splits: dict[str, int]


def cohort(
    task: PathLike, data: PathLike, out: PathLike, *, set: Mapping[str, Any] | None = None
) -> Built:
    """Write every eligible example to `out/examples`, and the others' reasons to `out/excluded`."""
    settings, folder = load_task(task, set), locate(out)
    with working_folder() as work, replacing(folder, "cohort") as staging:
        built = read_cohort(settings, data, work, timed=True)
        index = built.index.assign(label=_labels(built.index, settings.label.several))
        blocks = [places_of(rows, *FACTS) for _, rows in index.groupby("part")]
        stage = partial(_write_examples, staging / "examples")
        on_ray = worth_ray(index["characters"].sum() / BYTES_A_SECOND, folder)
        if not list(fan_out(stage, blocks, on_ray=on_ray)):
            stage(places_of(index, *FACTS))  # readers fail on a folder with no part
        excluded = built.excluded.drop(columns="split").rename(columns={"left_out": "reason"})
        write_part(pa.Table.from_pandas(excluded, preserve_index=False), staging / "excluded", "0")
    return Built(
        folder=folder,
        examples=len(index),
        patients=index["patient"].nunique(),
        excluded=built.left_out,
        labels={
            column.removeprefix(LABEL): index[column].value_counts().sort_index().to_dict()
            for column in label_columns(index)
        },
        splits=index["split"].value_counts().to_dict(),
    )


def _labels(index: pd.DataFrame, several: bool) -> pd.Series | list[list[str]]:
    """The class or, of several labels, the names of those that hold."""
    columns = label_columns(index)
    if not several:
        return index[columns[0]]
    names = pd.Index(columns).str.removeprefix(LABEL)
    return [names[holds].tolist() for holds in (index[columns] == "1").to_numpy()]


def _write_examples(folder: Location, block: pa.Table) -> pa.Table:
    columns = {name: block[name] for name in FACTS}
    if pa.types.is_list(block["label"].type):  # even where none holds, and so none shows the type
        columns["label"] = block["label"].cast(pa.list_(pa.string()))
    inputs = fetch(block) if len(block) else EXAMPLES.empty_table()
    name = Path(block["part"][0].as_py()).stem if len(block) else "0"
    write_part(pa.table(columns | {k: inputs[k] for k in KINDS_OF_INPUT}), folder, name)
    return pa.table({"rows": [len(block)]})
