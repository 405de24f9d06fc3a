"""The examples by label and by subgroup, and the audit of what their lengths give away."""

import numpy as np
import pandas as pd

from clinray.cohorts.labels import Targets
from clinray.cohorts.settings import SUBGROUPS
from clinray.cohorts.splits import draw
from clinray.reports.metrics import macro_auroc

# A smaller group could point at a person, so it is pooled with others.
SMALLEST_GROUP = 11
MOST_GROUPS = 6
OTHER = "other or unknown"
SIZES = {"characters": "characters", "n_notes": "notes", "n_events": "events"}
MOST_AUDITED = 50_000


def subgroups(index: pd.DataFrame) -> pd.DataFrame:
    """The fields that the source has, with rare values pooled."""
    pooled = {}
    for field in SUBGROUPS:
        counts = index[field].value_counts()[:MOST_GROUPS]
        if len(common := counts.index[counts >= SMALLEST_GROUP]):
            pooled[field] = index[field].where(index[field].isin(common), OTHER)
    return pd.DataFrame(pooled, index.index)


def label_groups(labels: np.ndarray, targets: Targets) -> dict[str, np.ndarray]:
    """Who has each class or, with several labels, each label."""
    if len(targets.names) > 1:
        return {name: labels[:, t] == 1 for t, name in enumerate(targets.names)}
    return {name: labels[:, 0] == k for k, name in enumerate(targets.shown_classes)}


def population_table(index: pd.DataFrame, targets: Targets) -> dict[str, dict[str, float]]:
    groups = label_groups(targets.numbers(index), targets) | {"All": np.ones(len(index), bool)}
    groups = {name: members for name, members in groups.items() if members.any()}
    table = {
        "Examples": {name: members.sum() for name, members in groups.items()},
        "Patients": {name: index["patient"][members].nunique() for name, members in groups.items()},
    }
    for column, what in SIZES.items():
        if index[column].nunique() > 1:
            table[f"Median {what}"] = {n: index[column][m].median() for n, m in groups.items()}
    for field, values in subgroups(index).items():
        for value in sorted(values.unique()):
            counts = {name: (values[members] == value).sum() for name, members in groups.items()}
            table[f"{str(field).replace('_', ' ').capitalize()}: {value}"] = counts
    return table


def leak_audit(index: pd.DataFrame, targets: Targets) -> dict[str, float]:
    """For each target, the AUROC of a model that sees only how much input there is. It learns on
    half of the patients, and is measured on the others."""
    from sklearn.ensemble import RandomForestClassifier

    index = index.sample(min(len(index), MOST_AUDITED), random_state=0)
    sizes, learns = index[list(SIZES)].to_numpy(), draw(index["patient"], "audit") < 0.5
    audit = {}
    for name, labels in zip(targets.names, targets.numbers(index).T, strict=True):
        if len(set(labels[learns]) & set(labels[~learns])) > 1:
            forest = RandomForestClassifier(30, max_depth=6, min_samples_leaf=10, random_state=0)
            forest.fit(sizes[learns], labels[learns])
            chances = np.zeros(((~learns).sum(), len(targets.classes)))
            chances[:, forest.classes_] = forest.predict_proba(sizes[~learns])
            audit[name] = macro_auroc(chances, labels[~learns])
    return audit
