"""From a task and a source to a labelled cohort: what must be there."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from clinray.cohorts import table_labels
from clinray.cohorts.coded_labels import label_from_records
from clinray.cohorts.cohort import Cohort
from clinray.cohorts.examples import index_examples
from clinray.cohorts.settings import Population
from clinray.pipelines.reading import needs_of, useful_columns
from clinray.records.columns import LIKE_A_NAME, MOST_NAMES_SHOWN, Wanted
from clinray.records.mimic import files_of
from clinray.records.opening import Source, open_source
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.reach import require_shared
from clinray.tasks.task import Task

CURE = (
    "Rename the column, or name it in the task file, as in `columns: {text: REPORT}`. If there "
    "are no patient ids and no patient has two notes, add `one_note_per_patient: true`."
)


def read_cohort(task: Task, data: PathLike, work: Location, timed: bool = False) -> Cohort:
    """The labelled examples. With `timed`, a table's times are read even if nothing needs them."""
    label, recipe = task.label, task.recipe
    needs = needs_of(recipe, _labelled_columns(task, timed))
    if not label.table_columns and not label.drugs:
        needs.required["diagnoses"] = "for its label"
    require_shared(work)
    source = open_source(locate(data), needs, work / "records")
    _check_source(task, source, str(data))

    coded = None if label.table_columns else partial(label_from_records, label, task.name, recipe)
    index = index_examples(source, needs.tables, recipe, work / "examples", coded)
    unmatched = 0
    if source.catalogue is not None:
        index = index.join(
            table_labels.from_catalogue(label, source.catalogue, recipe.key), "example_id"
        )
    if label.file:
        key = table_labels.file_key(label, recipe.key)
        keys = index["example_id" if key == recipe.key else key]
        labels, unmatched = table_labels.from_file(label, keys, key, getattr(task.columns, key))
        index = index.join(labels)
    if label.separator:
        index = table_labels.spread_labels(index, label)
    return Cohort.of(index, task.splits, task.one_note_per_patient, unmatched)


def _labelled_columns(task: Task, timed: bool) -> Wanted:
    label = task.label
    names = {} if label.file else table_labels.label_names(label)
    required = [*names, task.recipe.key, *["note_type"] * bool(task.note_types)]
    if label.file:
        required.append(table_labels.file_key(label, task.recipe.key))
    if not task.one_note_per_patient:
        required.append("patient_id")
    optional = ("patient_id", "split", *useful_columns(task.recipe), *["time"] * timed)
    return replace(task.columns.wanted(*required, optional=optional, **names), cure=CURE)


def _check_names(key: str, named: tuple[str, ...], found: Iterator[str]) -> None:
    """A name that the data does not use would quietly shrink the cohort."""
    known = {value.lower() for value in found} if named else set()
    for name in named if known else ():
        if name.strip().lower() not in known:
            shown = sorted(filter(LIKE_A_NAME.fullmatch, known))[:MOST_NAMES_SHOWN]
            raise UserError(f"{key}: the data has no '{name}'. It has: {', '.join(shown)}.")


def _check_source(task: Task, source: Source, name: str) -> None:
    records = source.records
    _check_names("note_types", task.note_types, source.values("notes", "note_type"))
    _check_names(
        "admission_types", task.population.admission_types, source.values("stays", "admission_type")
    )
    if source.catalogue is None:
        if task.label.table_columns and not task.label.file:
            raise UserError(
                f"{name} is MIMIC, which has no label columns. Add label.file, or use codes."
            )
        if (task.unit == "note" or "notes" in (task.inputs or ())) and not records.rows("notes"):
            raise UserError(
                f"The task needs notes, and {name} has none. They come with "
                f"{files_of(records.source, 'notes')}, which the public demo leaves empty."
            )
        return
    if source.catalogue.empty:
        raise UserError(f"{name} has no rows. Check the export.")
    beyond = {
        "its label": not task.label.table_columns,
        "`population`": task.population != Population(),
        "`predict`": task.recipe.moment.at != "discharge",
        "`inputs`": bool(set(task.inputs or ()) - {"notes"}),
    }
    if needed := [what for what in beyond if beyond[what]]:
        raise UserError(
            f"The task needs whole health records for {needed[0]}, and {name} is a table of notes. "
            "Give --data a MIMIC folder."
        )
