"""The bundle as an MLflow model. Registered models name this module, so it must stay."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.inputs import LIST, finish
from clinray.cohorts.settings import KINDS_OF_INPUT
from clinray.records.cells import shared_ids, trimmed
from clinray.records.columns import Wanted
from clinray.records.lists import nest, within_budget
from clinray.records.tables import as_strings
from clinray.registry.bundle import Bundle, open_bundle
from clinray.registry.expanders import ServedExpander
from clinray.runtime.cores import share_cores
from clinray.runtime.errors import UserError

CHARACTERS_AT_ONCE = 4_000_000
CURE = "Pass a data frame with a column of notes, or the examples that `clinray cohort` writes."


class ServedModel:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.task = bundle, bundle.manifest.task
        self.model = bundle.model()

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """A row for each example and target, in order. An example that `score` would reject has
        its reason in `rejected`, has no probabilities, and needs review."""
        frame = pd.DataFrame(model_input)
        frame = frame.set_axis(["text"] if list(frame) == [0] else map(str, frame), axis=1)
        facts, given = self._read(frame)
        examples = finish(self.task.recipe, given, facts)
        sound = np.flatnonzero(facts["left_out"].isna())
        targets = self.bundle.targets
        raw = np.ones((len(facts), len(targets.names), len(targets.classes)))
        dropped = np.zeros(len(facts), np.int64)
        for group in within_budget(facts["characters"].to_numpy()[sound], CHARACTERS_AT_ONCE):
            features = self.model.prepare(examples.take(sound[group]))
            raw[sound[group]] = self.model.predict(features)
            dropped[sound[group]] = features["tokens_dropped"]

        unanswered = np.isnan(raw).any(axis=(1, 2))
        raw[unanswered], facts.loc[unanswered, "left_out"] = 1, "no answer from the server"
        rows = facts.assign(tokens_dropped=dropped).set_axis(frame.index)
        rows = rows.iloc[np.arange(len(rows)).repeat(len(targets.names))]
        answers = pa.table(self.bundle.answer(raw)).to_pandas().set_axis(rows.index)
        rejected = rows["left_out"].notna().to_numpy()
        answers.loc[rejected, answers.columns.drop(["target", "needs_review"])] = np.nan
        answers["needs_review"] |= rejected
        after = rows[["tokens_dropped", "input_hash"]].assign(rejected=rows["left_out"])
        result = pd.concat([rows[["example_id", "patient_id"]], answers, after], axis=1)
        # MLflow's server would write a gap as NaN, which is not JSON.
        gaps = result.columns[result.isna().any()]
        return result.assign(**{c: result[c].astype(object).replace({np.nan: None}) for c in gaps})

    def _read(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, pa.Table]:
        """The ids, and the inputs as lists: of whole examples, or of one note a row."""
        kinds = [kind for kind in KINDS_OF_INPUT if kind in frame and _holds_lists(frame[kind])]
        if (
            kinds
            and "notes" not in kinds
            and (texts := [c for c in ("notes", "text") if c in frame])
        ):
            frame, kinds = frame.assign(notes=frame[texts[0]]), [*kinds, "notes"]
        names = self.task.columns.names | ({"note_id": "example_id"} if kinds else {})
        wanted = Wanted(() if kinds else ("text",), ("note_id", "patient_id"), names, CURE, True)
        used = frame.iloc[:, list(wanted.locate(list(frame), "The input").values())]
        # Arrow would refuse a column of mixed types by quoting a value.
        used = used.astype(dict.fromkeys(used.columns[used.dtypes == "object"], "string"))
        table = pa.Table.from_pandas(used.assign(_=0), preserve_index=False)
        cells = as_strings(table, wanted, "The input")
        try:
            lists = {kind: pa.array(list(map(_as_list, frame[kind])), LIST) for kind in kinds}
        except pa.ArrowException:
            raise UserError(f"The input's {' and '.join(kinds)} must be lists of texts.") from None
        if not kinds:
            lists["notes"] = nest(cells["text"].combine_chunks(), np.ones(len(cells), int))
        facts = pd.DataFrame(
            {
                "example_id": trimmed(cells["note_id"].to_pandas()).astype("str"),
                "patient_id": shared_ids(cells["patient_id"].to_pandas()).astype("str"),
            }
        )
        return facts.assign(masked=True, left_out=pd.Series(dtype="str")), pa.table(lists)


def _as_list(cell: Any) -> list[Any]:
    return list(cell) if pd.api.types.is_list_like(cell) else [] if pd.isna(cell) else [cell]


def _holds_lists(column: pd.Series) -> bool:
    return column.dtype == "object" and bool(column.map(pd.api.types.is_list_like).any())


def _load_pyfunc(data_path: str) -> ServedModel | ServedExpander:
    share_cores()
    bundle = open_bundle(Path(data_path))
    return ServedModel(bundle) if isinstance(bundle, Bundle) else ServedExpander(bundle)
