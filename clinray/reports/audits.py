"""How often people agree with the automatic decisions."""

from dataclasses import dataclass

import numpy as np

from clinray.decisions.limits import at_least
from clinray.records.results import CASE, Results


@dataclass(frozen=True)
class Audit:
    """The share of audited decisions that people agreed with, and its 95% interval."""

    cases: int
    accuracy: float
    low: float
    high: float


def audits_of(results: Results) -> dict[str, Audit]:
    """Over the automatic decisions that the lottery drew. Some were answered as another version's
    unsure cases, and leaving those out would flatter this one."""
    answers, audits = results.answers(), {}
    last_drawn = max(answers.dropna(subset="prediction")["input_hash"], default="")
    drawn = answers[answers["input_hash"] <= last_drawn][[*CASE, "answer"]]
    if drawn.empty:
        return {}
    decided = results.predictions().dropna(subset="prediction").merge(drawn, on=CASE)
    for version, rows in decided.drop_duplicates([*CASE, "version"]).groupby("version"):
        right, cases = (rows["answer"] == rows["prediction"]).sum(), np.array(len(rows))
        low, high = at_least(right, cases, 0.025), 1 - at_least(cases - right, cases, 0.025)
        audits[str(version)] = Audit(len(rows), float(right / cases), float(low), float(high))
    return audits
