"""Balancing the examples that a model is fitted on."""

import numpy as np
import pandas as pd

from clinray.cohorts.labels import Targets
from clinray.cohorts.settings import Balance
from clinray.cohorts.splits import draw
from clinray.records.cells import find_class
from clinray.runtime.errors import UserError


def sample(index: pd.DataFrame, targets: Targets, balance: Balance, seed: int) -> pd.DataFrame:
    labels = targets.numbers(index)
    several = len(targets.names) > 1
    names = ("none", "any") if several else targets.classes
    rows = index.assign(
        stratum=labels.any(axis=1).astype(int) if several else labels[:, 0],
        luck=draw(index["example_id"], f"sample {seed}"),
    ).sort_values("luck")
    if balance.one_per_patient:
        rows = rows.drop_duplicates("patient")
    most = np.bincount(rows["stratum"], minlength=len(names))
    for name, count in balance.most_per_class.items():
        place = find_class(name, names, "balance.most_per_class")
        most[place] = min(most[place], count)
    if balance.equal_classes:
        most[:] = most.min()
    chosen = index.loc[
        rows.index[rows.groupby("stratum").cumcount() < most[rows["stratum"]]].sort_values()
    ]
    if any(len(set(column)) < len(targets.classes) for column in targets.numbers(chosen).T):
        raise UserError("The examples to fit on lack a class. Relax `balance`, or add examples.")
    return chosen
