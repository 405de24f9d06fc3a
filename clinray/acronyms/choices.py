"""Choosing among an acronym's senses. Every kind of model gives a use features and each sense
weights, and their product is a logit.

Besides its senses, an acronym has a row for "none of these", and one for the plain word if it is
also that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

SENSE, NONE, WORD = "sense", "none", "word"
NEVER = -30.0  # the logit of a sense that a published classifier has no example of


@dataclass(frozen=True)
class Choices:
    senses: pd.DataFrame  # acronym, sense, role and bias
    weights: Any  # (senses, features), dense or sparse

    def logits(
        self, features: Any, acronyms: pd.Series
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each acronym: its uses, its rows, and (uses, rows) logits."""
        among = np.flatnonzero(self.senses["acronym"].isin(acronyms.unique()))
        rows_of = self.senses.iloc[among].groupby("acronym").indices
        bias = self.senses["bias"].to_numpy()
        for acronym, uses in acronyms.groupby(acronyms.to_numpy()).indices.items():
            rows = among[rows_of[acronym]]
            product = features[uses] @ self.weights[rows].T
            dense = product.toarray() if sparse.issparse(product) else product
            yield uses, rows, dense.astype(float) + bias[rows]

    def guess(
        self, features: Any, acronyms: pd.Series, withheld: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Each use's likeliest sense as a `row`, the `confidence` in it, and whether the plain word
        is likelier than not. A use's `withheld` row is hidden from it, if there are others."""
        row, confidence = np.zeros(len(acronyms), int), np.zeros(len(acronyms))
        is_word, roles = np.zeros(len(acronyms), bool), self.senses["role"].to_numpy()
        for uses, rows, logits in self.logits(features, acronyms):
            if withheld is not None and (roles[rows] == SENSE).sum() > 1:
                logits[withheld[uses, None] == rows] = -np.inf
            best = np.where(roles[rows] == SENSE, logits, -np.inf).argmax(1)
            chances = softmax(logits, axis=1)
            row[uses], confidence[uses] = rows[best], chances[np.arange(len(uses)), best]
            is_word[uses] = chances[:, roles[rows] == WORD].sum(1) > 0.5
        return pd.DataFrame({"row": row, "confidence": confidence, "is_word": is_word})
