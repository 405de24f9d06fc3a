"""The last steps of `train` and `thresholds`: search, report, seal the bundle and register it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from clinray.cohorts.labels import Targets
from clinray.cohorts.repeats import spreads
from clinray.decisions.candidates import Candidate, Contest
from clinray.decisions.cuts import LimitsNotMet
from clinray.decisions.limits import Limits
from clinray.decisions.policy import Policy, Thresholds
from clinray.decisions.search import search_thresholds
from clinray.registry.bundle import SCORES, Bundle, Manifest
from clinray.registry.heldout import HeldOut
from clinray.registry.runs import Run
from clinray.registry.study import Study
from clinray.runtime.files import Location, in_job, publish
from clinray.runtime.progress import log
from clinray.runtime.storage import home, shared
from clinray.tasks.task import Task

if TYPE_CHECKING:
    from clinray.reports.page import Report


@dataclass(frozen=True)
class Reported:
    """`metrics` are on the test cases and, with several labels, are means over them."""

    run_id: str
    report: Location
    metrics: dict[str, float]
    left_out: dict[str, int]
    may_leak: bool


@dataclass(frozen=True)
class Registered(Reported):
    """`cost` is on the calibration cases. With several labels, see `thresholds` for each one's
    `lower` and `upper`."""

    name: str
    version: str
    lower: float | None
    upper: float | None
    thresholds: dict[str, dict[str, float | None]]
    cost: float


def release(
    run: Run, task: Task, targets: Targets, study: Study, trained_in: str, folder: Location
) -> Registered:
    """`folder` holds the model and its held-out scores."""
    from clinray.reports.page import Report  # slow to import, and a file of scores needs none

    stored = HeldOut.load(folder / SCORES)
    held_out = stored.without("reduced")
    calibration = held_out.split("calibration")
    log.info("Setting thresholds on %s calibration cases.", f"{len(calibration.labels):,}")
    policies = _policies(run, task, targets, calibration)
    manifest = Manifest(
        run_id=run.id,
        trained_in=trained_in,
        task=task,
        classes=targets.classes,
        policies=policies["model"],
        study=study,
        unchanged_if_reduced=_unchanged_if_reduced(policies["model"], stored),
    )
    if (share := manifest.unchanged_if_reduced) is not None:
        verdict = "The model will use it" if manifest.runs_reduced else "That is too few to use it"
        log.info(
            "Reduced precision leaves %.1f%% of decisions unchanged. %s.", 100 * share, verdict
        )
        run.log_curves([("unchanged_if_reduced", 0, share)])
    reported = report(run, manifest, study, Report(policies, held_out.split("test")))

    chosen = list(manifest.policies.values())
    thresholds = {name: p.thresholds.model_dump() for name, p in manifest.policies.items()}
    only = (
        chosen[0].thresholds.model_dump()
        if len(chosen) == 1
        else dict.fromkeys(Thresholds.model_fields)
    )
    run.log_parameters({"calibration": ", ".join(p.calibrator.method for p in chosen), **only})
    raw, labels = calibration.raw["model"], calibration.labels
    return Registered(
        **vars(reported),
        name=task.name,
        version=run.register(Bundle.seal(folder, manifest)),
        **only,
        thresholds=thresholds,
        cost=float(np.mean([p.cost(raw[:, t], labels[:, t]) for t, p in enumerate(chosen)])),
    )


def report(run: Run, manifest: Manifest, study: Study, results: "Report") -> Reported:
    """Write the report, and log it with its figures."""
    file = keep_report(run, manifest.task.name, results.render(manifest, study, run.id))
    metrics = {f"test_{figure}": value for figure, value in results.means("model").items()}
    if "baseline" in results.test.raw or manifest.task.model.is_baseline:
        baseline = results.means("baseline" if "baseline" in results.test.raw else "model")
        metrics |= {f"baseline_{figure}": value for figure, value in baseline.items()}
    if study.audit:
        metrics["audit_auroc"] = max(study.audit.values())
    metrics |= spreads(study.repeats)
    run.log_curves((name, 0, value) for name, value in metrics.items())
    return Reported(run.id, file, metrics, study.left_out, study.leaks)


def keep_report(run: Run, name: str, page: str) -> Location:
    file = (shared("reports") if in_job() else home() / "reports") / name / run.id / "report.html"
    publish(file, page.encode())
    run.log_text(page, file.name)
    return file


def _unchanged_if_reduced(policies: dict[str, Policy], cases: HeldOut) -> float | None:
    """No label is read, so the test cases may count."""
    if "reduced" not in cases.raw:
        return None
    full, reduced = cases.raw["model"], cases.raw["reduced"]
    same = [
        p.decide(full[:, t]) == p.decide(reduced[:, t]) for t, p in enumerate(policies.values())
    ]
    return float(np.mean(same))


def _policies(
    run: Run, task: Task, targets: Targets, cases: HeldOut
) -> dict[str, dict[str, Policy]]:
    prices = task.costs.prices(targets.classes, targets.two_sided)
    fixed, trials = task.decide.thresholds(targets.two_sided), []

    def decide(name: str, t: int, limits: Limits) -> Policy:
        contest = Contest(
            cases.raw[name][:, t], cases.labels[:, t], prices, limits, task.decide.calibration
        )
        if fixed:
            return contest.policy(Candidate(contest.best_method, fixed))
        try:
            search = search_thresholds(contest, aside=name != "model")
        except LimitsNotMet as error:
            if name == "model":
                raise LimitsNotMet(f"'{targets.names[t]}': {error}") from None
            return decide(name, t, Limits())
        if name == "model":
            trials.append(search.trials.assign(target=targets.names[t]))
        return search.policy

    policies = {
        name: {target: decide(name, t, task.limits) for t, target in enumerate(targets.names)}
        for name in cases.raw
    }
    if trials:
        run.log_trials(pd.concat(trials, ignore_index=True))
    return policies
