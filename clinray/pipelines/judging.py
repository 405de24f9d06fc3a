"""`concepts evaluate`: a judge against labelled pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clinray.concepts.annotator import Annotator
from clinray.concepts.lists import LONGEST_CELL, Concept, tidy
from clinray.concepts.local import unsettled
from clinray.concepts.server import all_answered
from clinray.concepts.settings import JudgingSettings
from clinray.concepts.verdicts import ANSWERS, UNMENTIONED, Question
from clinray.records.cells import YES_OR_NO, refuse_any
from clinray.records.columns import Wanted
from clinray.records.sheets import SHEETS, read_every_column, sheet_bytes
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, publish
from clinray.runtime.progress import log, progress
from clinray.runtime.settings import nested
from clinray.runtime.storage import working_folder

GOLD = Wanted(("text", "concept", "answer"), ("definition",))
PAIRS_AT_ONCE = 500
KEPT_BY_THRESHOLD = 0.95


@dataclass(frozen=True)
class Judged:
    """`confusion` is by the labelled answer, then the predicted one. `threshold` is the cosine that
    lets 95% of the paraphrased findings through, for `retrieval.threshold`."""

    file: Location
    pairs: int
    accuracy: float
    balanced_accuracy: float
    confusion: dict[str, dict[str, int]]
    threshold: float | None


def concepts_evaluate(
    gold: PathLike, out: PathLike, *, set: Mapping[str, Any] | None = None
) -> Judged:
    """Judge each row's `concept` on its `text`, and write the table with `predicted` to `out`.

    The judge reads every sentence, unless `set` names a `retrieval.rule`.
    """
    given = nested({"retrieval": {"rule": "none"}}, set or {})
    settings, source, file = JudgingSettings.parse(given, "--set"), locate(gold), locate(out)
    if file.suffix.lower() not in SHEETS or file == source:
        raise UserError(f"--out is another file than GOLD, ending in {' or '.join(SHEETS)}.")
    table, rows = read_every_column(source, GOLD)
    answers = _checked_answers(rows, source)
    texts = rows["text"].fillna("").tolist()
    named = zip(tidy(rows["concept"]), tidy(rows["definition"]), strict=True)
    concepts = [
        Concept(statement=statement, definition=definition) for statement, definition in named
    ]
    with working_folder() as work, progress("Judging", len(rows)) as show:
        annotator = Annotator.build(settings, list(dict.fromkeys(concepts)), work, whole=False)
        annotator = annotator.fitted_to(lambda count: texts[:count])
        numbers = {concept: n for n, concept in enumerate(annotator.config.concepts)}
        if settings.judge.url:
            log.info("The judge will take at most %s calls.", f"{len(rows):,}")
        predicted, cosines = list[str](), list[float]()
        for start in range(0, len(rows), PAIRS_AT_ONCE):
            some = slice(start, start + PAIRS_AT_ONCE)
            questions = annotator.questions_about(texts[some], [numbers[c] for c in concepts[some]])
            verdicts = iter(all_answered(annotator.judge([q for q in questions if q.sentences])))
            predicted += [
                (next(verdicts) if q.sentences else UNMENTIONED).answer for q in questions
            ]
            cosines += map(_closest_paraphrase, questions)
            show(len(predicted))
    publish(file, sheet_bytes(table.assign(predicted=predicted), file), private=True)

    right, found = answers == predicted, pd.Series(cosines)[answers.to_numpy() != "no"].dropna()
    counts = pd.crosstab(answers.to_numpy(), np.array(predicted)).reindex(
        columns=ANSWERS, fill_value=0
    )
    return Judged(
        file=file,
        pairs=len(rows),
        accuracy=float(right.mean()),
        balanced_accuracy=float(right.groupby(answers).mean().mean()),
        confusion=counts.to_dict("index"),
        threshold=float(found.quantile(1 - KEPT_BY_THRESHOLD, "lower")) if len(found) else None,
    )


def _checked_answers(rows: pd.DataFrame, source: Location) -> pd.Series:
    if rows.empty:
        raise UserError(f"{source} has no rows. Check the file.")
    concepts, answers = tidy(rows["concept"]), tidy(rows["answer"]).str.lower()
    refuse_any(rows, ~concepts.str.contains(r"\w"), "no concept. Fill it in, or remove the row.")
    refuse_any(rows, concepts.str.len() > LONGEST_CELL, "the concept is too long. Shorten it.")
    answers = answers.map(YES_OR_NO).map({"0": "no", "1": "yes"}).fillna(answers)
    refuse_any(rows, ~answers.isin(ANSWERS), "the answer must be yes, uncertain or no. Fix it.")
    return answers


def _closest_paraphrase(question: Question) -> float:
    """Not a number if the concept stands word for word, since retrieval never misses that."""
    if not question.sentences or len(unsettled(question)) < len(question.sentences):
        return np.nan
    return max(question.sentences.values())
