"""Labels from diagnosis codes and drug orders. They are set after the inputs are built."""

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.anchors import orders_of
from clinray.cohorts.labels import LABEL, LabelSettings
from clinray.cohorts.recipe import Recipe
from clinray.cohorts.steps import Step, leave_out
from clinray.cohorts.words import Codes


def label_from_records(
    settings: LabelSettings,
    name: str,
    recipe: Recipe,
    anchors: pd.DataFrame,
    tables: dict[str, pa.Table],
) -> list[str]:
    """Add a column for each target, and leave out the anchors whose label is not known."""
    keys = anchors[recipe.label_key]
    rows = tables["orders" if settings.drugs else "diagnoses"]
    owners = rows[recipe.label_key].to_pandas()
    leave_out(anchors, anchors["admitted"].notna() & anchors["discharged"].isna(), Step.OPEN)
    unknown = Step.NO_ORDERS if settings.drugs else Step.NOT_CODED
    leave_out(anchors, ~keys.isin(owners.dropna().unique()), unknown)

    if not settings.drugs:
        readable = np.isin(rows["icd_version"], settings.icd_versions)
        leave_out(anchors, ~keys.isin(owners[readable].unique()), Step.OTHER_ICD)

    def coded(codes: Codes) -> pd.Series:
        return keys.isin(owners[codes.match(rows)].dropna().unique())

    if settings.classes:
        members = np.column_stack([coded(codes) for codes in settings.classes.values()])
        if settings.otherwise is None:
            leave_out(anchors, ~members.any(axis=1), Step.NO_CLASS)
        if settings.overlap == "exclude":
            leave_out(anchors, members.sum(axis=1) > 1, Step.TWO_CLASSES)
        first = np.array(list(settings.classes))[members.argmax(axis=1)]
        anchors[LABEL + name] = np.where(members.any(axis=1), first, settings.otherwise or "")
        return [LABEL + name]
    if settings.drugs:
        orders = orders_of(recipe, rows)
        ordered = orders[recipe.label_key].dropna()
        # It may have come before the prediction time.
        leave_out(anchors, keys.isin(ordered[orders["time"].isna()].unique()), Step.UNTIMED)
        answers = {name: keys.isin(ordered.unique())}
    else:
        named = {name: settings.codes} if settings.codes else settings.targets
        answers = {target: coded(codes) for target, codes in named.items()}
    for target, answer in answers.items():
        anchors[LABEL + target] = np.where(answer, "1", "0")
    return [LABEL + target for target in answers]
