"""`thresholds`: the search again, for other costs or limits, with no training."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clinray.decisions.candidates import FEWEST_CASES, FEWEST_OF_A_CLASS, Contest, can_calibrate
from clinray.decisions.costs import REVIEW, Costs, Prices
from clinray.decisions.limits import Limits
from clinray.decisions.policy import Fixed
from clinray.decisions.scale import as_probabilities, on_own_scale
from clinray.decisions.search import search_thresholds
from clinray.pipelines.release import Registered, release
from clinray.records.cells import NO_AND_YES
from clinray.records.scores import read_scores
from clinray.registry.runs import start_run
from clinray.registry.versions import find_model
from clinray.runtime.errors import UserError
from clinray.runtime.files import PathLike, copy_tree, locate
from clinray.runtime.storage import working_folder


@dataclass(frozen=True)
class Searched:
    """Thresholds on the scale of the given scores, and how they do on those scores."""

    lower: float | None
    upper: float
    cost: float
    cost_without_review: float
    review_share: float


def thresholds(
    model: PathLike | None = None,
    *,
    scores: PathLike | None = None,
    false_positive: float | None = None,
    false_negative: float | None = None,
    review: float | None = None,
    limits: Mapping[str, float | None] | None = None,
) -> Registered | Searched:
    """Search thresholds for a model, or for a file with the columns `score` and `label`.

    A model gets a new version with the same weights, and keeps the costs and limits not given.
    """
    given = {"false_positive": false_positive, "false_negative": false_negative, "review": review}
    costs = {name: cost for name, cost in given.items() if cost is not None}
    if model is not None and scores is None:
        return _for_model(model, costs, limits or {})
    if scores is not None and model is None:
        prices = Costs.parse(costs, "costs").prices(NO_AND_YES, two_sided=True)
        return _for_scores(scores, prices, Limits.parse(limits or {}, "limits"))
    raise UserError("Give either a model or --scores FILE.")


def _for_scores(file: PathLike, prices: Prices, limits: Limits) -> Searched:
    scores, labels = read_scores(locate(file))
    if not can_calibrate(labels):
        raise UserError(
            f"{file} has {len(labels)} rows, {labels.sum()} of them positive. It takes at least "
            f"{FEWEST_CASES}, with {FEWEST_OF_A_CLASS} of each class. Add more."
        )
    raw = as_probabilities(scores)
    policy = search_thresholds(Contest(raw, labels, prices, limits)).policy
    own = on_own_scale(policy, scores, labels)
    return Searched(
        lower=own.lower,
        upper=own.upper,
        cost=policy.cost(raw, labels),
        cost_without_review=float(prices.of(policy.decide_all(raw), labels).mean()),
        review_share=float(np.mean(policy.decide(raw) == REVIEW)),
    )


def _for_model(
    model: PathLike, costs: Mapping[str, float], limits: Mapping[str, float | None]
) -> Registered:
    with working_folder() as work:
        found = find_model(model, work)
        manifest = found.bundle.manifest
        task = manifest.task
        changes = {
            "name": found.name,
            "decide": Fixed(calibration=task.decide.calibration),
            "costs": Costs.parse({**task.costs.model_dump(), **costs}, "costs"),
            "limits": Limits.parse({**task.limits.model_dump(), **limits}, "limits"),
        }
        task = task.model_copy(update=changes)
        copy_tree(found.bundle.folder, work / "bundle")
        with start_run(task.name, "thresholds") as run:
            run.log_task(task, manifest.study, manifest.trained_in)
            return release(
                run, task, manifest.targets, manifest.study, manifest.trained_in, work / "bundle"
            )
