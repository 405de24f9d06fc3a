"""`acronyms expand` and `acronyms evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.acronyms.expander import EXPANSIONS, USES, Expander
from clinray.acronyms.gold import Measured, judge, measure, read_gold
from clinray.acronyms.inventories import read_supplied
from clinray.models.expanding import expanding_pace
from clinray.pipelines.inference import map_examples
from clinray.pipelines.notes import read_notes, texts_of
from clinray.pipelines.rejects import write_rejects
from clinray.records.lists import nest, unnest
from clinray.records.outputs import replacing
from clinray.records.parts import write_part
from clinray.registry.versions import find_expander
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.storage import working_folder

ROWS_A_PART = 500_000


@dataclass(frozen=True)
class Expanded:
    expansions: Location
    notes: int
    expanded: int
    needs_review: int
    rejected: int
    alarm: str | None


def acronyms_expand(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    only_senses: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
) -> Expanded:
    """Write the sense of each acronym in each note to `out/expansions`.

    With `only_senses`, an inventory, those are all the acronyms and senses to choose from.
    """
    folder, expanded, needs_review = locate(out), 0, 0
    with working_folder() as work:
        expander = _open(model, only_senses, work)
        notes, rejected = read_notes(data, work, columns, as_written=True)
        stages = partial(_find, expander), partial(_decide, expander)
        with replacing(folder, "expand") as staging:
            waiting = [EXPANSIONS.empty_table()]
            for rows, result in map_examples(stages, expanding_pace(expander), notes, "Expanding"):
                uses, each = unnest(result["uses"])
                ids = pa.array(rows["example_id"].to_numpy().repeat(each), pa.string())
                waiting.append(pa.table([ids, *uses.flatten()], schema=EXPANSIONS))
                expanded += len(uses)
                needs_review += uses.field("needs_review").true_count
                if sum(map(len, waiting)) > ROWS_A_PART:
                    write_part(pa.concat_tables(waiting), staging / "expansions", f"{expanded:012}")
                    del waiting[1:]
            write_part(pa.concat_tables(waiting), staging / "expansions", "last")
            alarm = write_rejects(rejected, len(notes), staging, folder)
    return Expanded(folder / "expansions", len(notes), expanded, needs_review, len(rejected), alarm)


def acronyms_evaluate(
    model: PathLike, gold: PathLike, *, only_senses: PathLike | None = None
) -> Measured:
    """Score an expander on uses whose sense is known: CASI's own file, or a table."""
    uses = read_gold(locate(gold))
    with working_folder() as work:
        return measure(judge(_open(model, only_senses, work), uses))


def _open(model: PathLike, only_senses: PathLike | None, work: Location) -> Expander:
    only = read_supplied(locate(only_senses)) if only_senses else None
    return Expander(find_expander(model, work).bundle.folder, only)


def _find(expander: Expander, block: pa.Table) -> pa.Table:
    uses = expander.find(texts_of(block))
    return _by_note(block, uses, USES)


def _decide(expander: Expander, block: pa.Table) -> pa.Table:
    found, each = unnest(block["uses"])
    # Ray may have cut the block, so the notes are counted afresh.
    uses = pa.table(found).to_pandas().assign(note=np.arange(len(block)).repeat(each))
    return _by_note(block, expander.decide(uses), EXPANSIONS.remove(0))


def _by_note(block: pa.Table, uses: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    rows = pa.RecordBatch.from_pandas(uses, schema, preserve_index=False)
    each = np.bincount(uses["note"].to_numpy(int), minlength=len(block))
    return pa.table({"number": block["number"], "uses": nest(rows.to_struct_array(), each)})
