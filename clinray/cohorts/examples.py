"""Building a source's examples, one bucket at a time."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.cohorts.anchors import Scope, find_anchors
from clinray.cohorts.inputs import finish, gather
from clinray.cohorts.recipe import Recipe
from clinray.cohorts.settings import KINDS_OF_INPUT, SUBGROUPS
from clinray.cohorts.steps import Step
from clinray.records.buckets import read_bucket
from clinray.records.cells import refuse_any, refuse_repeats
from clinray.records.fhir import WITHHELD
from clinray.records.opening import Source
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location
from clinray.runtime.progress import log, progress
from clinray.runtime.spool import stow
from clinray.runtime.stages import fan_out, worth_ray

# Given the anchors and their bucket, it adds label columns and returns their names.
Labeller = Callable[[pd.DataFrame, dict[str, pa.Table]], list[str]]

TEXTS = ["example_id", "patient_id", "admission_id", "left_out", "input_hash", *SUBGROUPS]
COUNTS = ["characters", *(f"n_{kind}" for kind in KINDS_OF_INPUT)]


def index_examples(
    source: Source,
    tables: set[str],
    recipe: Recipe,
    folder: Location,
    labeller: Labeller | None = None,
) -> pd.DataFrame:
    """Build the examples under `folder`. Returns their index, in order of id: a row for every
    anchor, with its facts and its place, and in `left_out` the reason if it has no example."""
    records = source.records
    if source.catalogue is not None and recipe.key != "note_id":
        _check_groups(source.catalogue, recipe.key)
    scope = Scope(records.source != "notes", records.rows("notes") > 0, records.horizon)
    blocks = records.blocks(source.folder, tables)
    stage = partial(_build_bucket, recipe, scope, labeller, folder)
    built = []
    with progress("Building examples", len(blocks)) as show:
        on_ray = bool(records.parts) and worth_ray(records.seconds, source.folder)
        for facts in fan_out(stage, blocks, on_ray=on_ray):
            built.append(facts)
            show(len(built))
    index = pa.concat_tables(built or [stage(blocks[0])]).to_pandas()
    if index["example_id"].duplicated().any():
        raise UserError(
            f"One {recipe.key} stands for two {recipe.settings.unit}s, or for two patients. "
            "Remove the repeated rows from the export."
        )
    if source.catalogue is not None:
        _account_for_withheld(index, source.catalogue, recipe.key)
    return index.sort_values("example_id", ignore_index=True)


def _account_for_withheld(index: pd.DataFrame, catalogue: pd.DataFrame, key: str) -> None:
    """The reader passes on such a note without its text."""
    reasons = catalogue[catalogue[WITHHELD].isin(list(Step))].set_index("note_id")[WITHHELD]
    if key == "note_id" and len(reasons):
        reason = index["example_id"].map(reasons)
        index["left_out"] = reason.where(index["left_out"] == Step.EMPTY_NOTE).fillna(
            index["left_out"]
        )
    else:
        for reason, count in reasons.value_counts().items():
            log.warning("The examples go without %s notes: %s.", f"{count:,}", reason)


def _check_groups(catalogue: pd.DataFrame, key: str) -> None:
    """No example may join the notes of two people."""
    grouped = catalogue.dropna(subset=key).fillna({"patient_id": ""})
    message = f"this {key} has another patient_id in {{}}. Give each admission its own id."
    refuse_repeats(grouped.drop_duplicates([key, "patient_id"]), key, message.format)
    clash = catalogue[key].isna() & catalogue["note_id"].isin(grouped[key].unique())
    refuse_any(catalogue, clash, f"no {key}, and its note_id is some other {key}. Fill it in.")


def _build_bucket(
    recipe: Recipe, scope: Scope, labeller: Labeller | None, folder: Location, block: pa.Table
) -> pa.Table:
    tables = read_bucket(block)
    if not scope.has_stays:  # a note that names no admission or patient stands alone
        notes = tables["notes"]
        keys = pc.coalesce(notes[recipe.key], notes["note_id"])
        tables["notes"] = notes.set_column(notes.column_names.index(recipe.key), recipe.key, keys)
    anchors = find_anchors(recipe, tables, scope)
    examples = finish(recipe, gather(recipe, anchors, tables), anchors)
    labels = labeller(anchors, tables) if labeller else []
    return pa.table(
        {
            **{name: pa.array(anchors[name], pa.large_string()) for name in TEXTS + labels},
            **{name: pa.array(anchors[name], pa.int64()) for name in COUNTS},
            "prediction_time": pa.array(anchors["prediction_time"], pa.timestamp("us")),
            **stow(examples, folder),
        }
    )
