"""The report of `acronyms train`."""

import pandas as pd

from clinray.acronyms.choices import SENSE
from clinray.reports.page import templates
from clinray.runtime.settings import Settings

MOST_ACRONYMS = 200


def render_expander(
    name: str,
    settings: Settings,
    senses: pd.DataFrame,
    tested: pd.DataFrame,
    metrics: dict[str, float],
) -> str:
    """It lists the senses of the acronyms with the most held-out cases."""
    shown = tested["acronym"].value_counts().index[:MOST_ACRONYMS]
    rows = senses[(senses["role"] == SENSE) & senses["acronym"].isin(shown)]
    results = tested.groupby("row")["right"].agg(cases="size", right="sum")
    rows = rows.join(results).fillna({"cases": 0, "right": 0})
    rows = rows.sort_values(["acronym", "prior"], ascending=[True, False])
    return (
        templates()
        .get_template("expander.html")
        .render(
            name=name,
            settings=settings.model_dump(),
            metrics=metrics,
            senses=rows.to_dict("records"),
        )
    )
