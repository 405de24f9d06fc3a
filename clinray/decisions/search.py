"""The search for a calibration method and thresholds, on Ray Tune."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from clinray.decisions.candidates import Candidate, Contest
from clinray.decisions.policy import Policy, Thresholds
from clinray.runtime.cluster import connect

TRIALS = 40
NEIGHBOURHOOD = 0.05
# Starting a worker takes longer than many trials, unless the cases are very many.
CASES_A_WORKER = 500_000


@dataclass(frozen=True)
class Search:
    policy: Policy
    trials: pd.DataFrame


def search_thresholds(contest: Contest) -> Search:
    points = contest.starting_points()
    connect()
    from ray import tune
    from ray.tune.search import BasicVariantGenerator

    # A trial is a starting point and a step away from it; the first ones take no step.
    space = {
        "start": tune.randint(0, len(points)),
        "lower_step": tune.randn(0, NEIGHBOURHOOD),
        "upper_step": tune.randn(0, NEIGHBOURHOOD),
    }
    searcher = BasicVariantGenerator(
        [{"start": i, "lower_step": 0.0, "upper_step": 0.0} for i in range(len(points))],
        max_concurrent=1 + len(contest.labels) // CASES_A_WORKER,
        random_state=0,
    )
    # Tune prints a banner even when told to be silent.
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        results = tune.Tuner(
            tune.with_parameters(_trial, contest=contest, points=points),
            param_space=space,
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=TRIALS, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
    if results.errors:
        raise results.errors[0]
    results = sorted(results, key=lambda result: result.metrics["trial_id"])
    candidates = [_candidate(result.config, points) for result in results]
    trials = pd.DataFrame(
        {"method": candidate.method, **candidate.thresholds.model_dump()}
        | {name: result.metrics[name] for name in ("cost", "review_share", "meets_limits")}
        for candidate, result in zip(candidates, results, strict=True)
    )
    cheapest = trials.query("meets_limits")["cost"].idxmin()
    return Search(contest.choose(candidates[cheapest]), trials)


def _trial(config: dict[str, Any], contest: Contest, points: list[Candidate]) -> dict[str, Any]:
    return contest.judge(_candidate(config, points))


def _candidate(config: dict[str, Any], points: list[Candidate]) -> Candidate:
    start = points[config["start"]]
    lower, upper = start.thresholds.lower, start.thresholds.upper
    upper = float(np.clip(upper + config["upper_step"], 0, 1))
    if lower is not None:
        lower = float(np.clip(lower + config["lower_step"], 0, upper))
    return Candidate(start.method, Thresholds(lower=lower, upper=upper))
