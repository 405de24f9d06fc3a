"""A file of any model's scores, with the true labels."""

import numpy as np
import pandas as pd

from clinray.records.cells import YES_OR_NO, class_names, refuse_any, trimmed
from clinray.records.columns import Wanted
from clinray.records.tables import read_whole
from clinray.runtime.files import Location


def read_scores(file: Location) -> tuple[np.ndarray, np.ndarray]:
    """Scores, and labels as 0 and 1."""
    wanted = Wanted(("score", "label"), cure="A file of scores has the columns score and label.")
    rows = read_whole(file, wanted).to_pandas().assign(file=str(file))
    cells = trimmed(rows["score"]).str.replace("\N{MINUS SIGN}", "-")
    # A decimal comma, unless a point elsewhere suggests that it parts thousands.
    if not cells.str.contains(".", regex=False).any():
        cells = cells.str.replace(",", ".")
    scores = pd.to_numeric(cells.str.removesuffix("%").str.strip(), errors="coerce").astype(float)
    scores /= np.where(cells.str.endswith("%").fillna(False), 100, 1)
    refuse_any(rows, ~np.isfinite(scores), "the score is not a number. Fix it, or remove the row.")
    labels = class_names(rows["label"]).str.lower().map(YES_OR_NO)
    refuse_any(rows, labels.isna(), "the label is not 0 or 1. Fix it, or remove the row.")
    return scores.to_numpy(), labels.to_numpy().astype(np.int64)
