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
from clinray.runtime.cluster import connect, is_connected
from clinray.runtime.stages import worth_ray

TRIALS = 40
NEIGHBOURHOOD = 0.05
CASES_A_SECOND = 30_000_000  # in a trial
# Starting a worker takes longer than many trials, unless the cases are very many.
CASES_A_WORKER = 5_000_000


@dataclass(frozen=True)
class Search:
    policy: Policy
    trials: pd.DataFrame


def search_thresholds(contest: Contest, aside: bool = False) -> Search:
    """Ray is not started for trials that take less time than that. Nor is it used for a short
    search that is `aside` from a command's main one."""
    candidates = _around(contest.starting_points())
    seconds = len(candidates) * len(contest.labels) / CASES_A_SECOND
    on_ray = worth_ray(seconds, aside=aside) or (is_connected() and not aside)
    verdicts = _on_tune(contest, candidates) if on_ray else map(contest.judge, candidates)
    trials = pd.DataFrame(
        {"method": candidate.method, **candidate.thresholds.model_dump(), **verdict}
        for candidate, verdict in zip(candidates, verdicts, strict=True)
    )
    cheapest = trials.query("meets_limits")["cost"].idxmin()
    return Search(contest.choose(candidates[cheapest]), trials)


def _around(points: list[Candidate]) -> list[Candidate]:
    """The points, and then random steps away from them."""
    random, candidates = np.random.default_rng(0), list(points)
    while len(candidates) < TRIALS:
        start, steps = points[random.integers(len(points))], random.normal(0, NEIGHBOURHOOD, 2)
        lower, upper = start.thresholds.lower, np.clip(start.thresholds.upper + steps[0], 0, 1)
        if lower is not None:
            lower = np.clip(lower + steps[1], 0, upper)
        candidates.append(Candidate(start.method, Thresholds(lower=lower, upper=upper)))
    return candidates


def _on_tune(contest: Contest, candidates: list[Candidate]) -> list[dict[str, Any]]:
    connect()
    from ray import tune

    workers = 1 + len(contest.labels) // CASES_A_WORKER
    # Tune prints a banner even when told to be silent.
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        results = tune.Tuner(
            tune.with_parameters(_trial, contest=contest, candidates=candidates),
            param_space={"number": tune.grid_search(range(len(candidates)))},
            tune_config=tune.TuneConfig(max_concurrent_trials=workers, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
    if results.errors:
        raise results.errors[0]
    in_order = sorted(results, key=lambda result: result.config["number"])
    return [result.metrics["verdict"] for result in in_order]


def _trial(config: dict[str, int], contest: Contest, candidates: list[Candidate]) -> dict[str, Any]:
    return {"verdict": contest.judge(candidates[config["number"]])}
