"""`promote` and `rollback`: moving the alias `champion`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinray.acronyms.expander import Expander
from clinray.acronyms.gold import judge, read_gold
from clinray.decisions.candidates import FEWEST_CASES
from clinray.decisions.costs import REVIEW
from clinray.pipelines.inference import predict_all
from clinray.pipelines.labelled import read_cohort
from clinray.pipelines.reading import Reading
from clinray.registry.bundle import Bundle
from clinray.registry.expanders import ExpanderBundle
from clinray.registry.patients import were_seen
from clinray.registry.store import mlflow_client
from clinray.registry.versions import champions, crown, find_any, find_expander, find_model
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.storage import working_folder


@dataclass(frozen=True)
class Comparison:
    """Both models at the challenger's costs, on patients that neither has learnt from."""

    cases: int
    challenger_cost: float
    champion_cost: float


@dataclass(frozen=True)
class Champion:
    name: str
    version: str
    previous: str | None
    comparison: Comparison | None = None


def promote(
    name: str, version: str | int, *, data: PathLike | None = None, overrule: str | None = None
) -> Champion:
    """Make `version` the champion.

    To replace a champion it must cost no more on the labelled notes in `data`, unless `overrule`
    gives a reason, which is recorded on the version.
    """
    with working_folder() as work, mlflow_client() as client:
        challenger = find_any(f"models:/{name}/{version}", work)
        if isinstance(challenger.bundle, Bundle) and (leak := challenger.bundle.manifest.task.leak):
            raise UserError(
                f"This model is for comparison only: {leak}. Train the task's default form instead."
            )
        line = champions(client, name)
        previous = line[-1] if line else None
        if previous == challenger.version:
            return Champion(name, challenger.version, previous)
        comparison = None
        if previous is not None:
            if data is None:
                raise UserError(
                    f"Version {previous} is the champion of '{name}'. To replace it, add --data "
                    "with labelled notes on which to compare the two."
                )
            champion = f"models:/{name}/{previous}"
            comparison = _gate(challenger.bundle, champion, data, work, bool(overrule))
            for key, value in {"gate": comparison, "overruled": overrule}.items():
                if value:
                    client.set_model_version_tag(
                        name, challenger.version, f"clinray.{key}", str(value)
                    )
        crown(client, name, [*line, challenger.version])
    return Champion(name, challenger.version, previous, comparison)


def rollback(name: str) -> Champion:
    """Give `champion` back to the version that had it before."""
    with working_folder() as work, mlflow_client() as client:
        line = champions(client, name)
        if len(line) < 2:
            raise UserError(f"'{name}' has no earlier champion. Use `clinray promote` instead.")
        find_any(f"models:/{name}/{line[-2]}", work)  # it must still load
        crown(client, name, line[:-1])
    return Champion(name, line[-2], line[-1])


def _gate(
    challenger: Bundle | ExpanderBundle,
    champion: str,
    data: PathLike,
    work: Location,
    overruled: bool,
) -> Comparison | None:
    if isinstance(challenger, Bundle):
        cases = read_cohort(challenger.manifest.task, data, work).without_copies().index
    else:
        cases = read_gold(locate(data))
    comparison = None
    try:
        if isinstance(challenger, Bundle):
            comparison = _compare(challenger, find_model(champion, work).bundle, cases, data, work)
        else:
            comparison = _compare_expanders(challenger, find_expander(champion, work).bundle, cases)
        if comparison.challenger_cost > comparison.champion_cost:
            raise UserError(
                f"The challenger costs {comparison.challenger_cost:.3f} a case and the champion "
                f"{comparison.champion_cost:.3f}, on {comparison.cases:,} cases new to both."
            )
    except UserError as refusal:
        if not overruled:
            raise UserError(f"{refusal} To promote it anyway, add --overrule REASON.") from None
    return comparison


def _compare_expanders(
    challenger: ExpanderBundle, champion: ExpanderBundle, gold: pd.DataFrame
) -> Comparison:
    if len(gold) < FEWEST_CASES:
        raise UserError(f"There are {len(gold)} labelled uses. A comparison takes {FEWEST_CASES}.")
    both = [Expander(bundle.folder) for bundle in (challenger, champion)]
    prices, costs = both[0].config.policy.prices, []
    for judged in (judge(expander, gold) for expander in both):
        decisions = np.where(judged["needs_review"], REVIEW, 1)
        costs.append(float(prices.of(decisions, judged["right"].to_numpy(int)).mean()))
    return Comparison(len(gold), *costs)


def _compare(
    challenger: Bundle, champion: Bundle, index: pd.DataFrame, data: PathLike, work: Location
) -> Comparison:
    if challenger.targets != champion.targets:
        raise UserError("The two versions have different classes, so they cannot be compared.")
    for bundle in (challenger, champion):
        index = index[~were_seen(bundle.manifest.trained_in, index["patient"])]
    # Each version reads the data as it would at night: with its own inputs, time and masking.
    theirs, task = index, champion.manifest.task
    ours = challenger.manifest.task
    if (task.recipe.fingerprint, task.columns) != (ours.recipe.fingerprint, ours.columns):
        theirs = Reading.of(task.recipe, data, work, task.columns).examples()
        theirs = theirs[theirs["left_out"].isna() & theirs["example_id"].isin(index["example_id"])]
        index = index[index["example_id"].isin(theirs["example_id"])]
    if len(index) < FEWEST_CASES:
        raise UserError(
            f"Only {len(index)} labelled examples are from patients new to both versions. A "
            f"comparison takes {FEWEST_CASES}."
        )

    labels = challenger.targets.numbers(index)

    def cost(bundle: Bundle, examples: pd.DataFrame) -> float:
        decisions = bundle.decide(predict_all(bundle.model(), examples, "Comparing"))
        return float(challenger.manifest.prices.of(decisions, labels).mean())

    return Comparison(len(index), cost(challenger, index), cost(champion, theirs))
