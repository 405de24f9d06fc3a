"""Thresholds from a grid of 100 by 100, on uncalibrated scores: SCORES.parquet."""

import sys

import numpy as np
import pandas as pd

score, label = pd.read_parquet(sys.argv[1]).to_numpy().T
grid = np.linspace(0, 1, 101)
below = np.array([[(score < t).sum(), label[score < t].sum()] for t in grid])
cases, positives = below.T
negatives_above = (len(score) - label.sum()) - (cases - positives)
costs = 5 * positives[:, None] + (cases - cases[:, None]) + 10 * negatives_above
print(
    grid[
        list(np.unravel_index(np.where(grid[:, None] <= grid, costs, np.inf).argmin(), costs.shape))
    ]
)
