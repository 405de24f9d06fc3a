"""The last steps of `train` and `thresholds`: search, report, seal the bundle and register it."""

import math
from dataclasses import dataclass
from pathlib import Path

from clinray.cohorts.labels import Classes
from clinray.decisions.candidates import Contest
from clinray.decisions.cuts import LimitsNotMet
from clinray.decisions.limits import Limits
from clinray.decisions.search import Search, search_thresholds
from clinray.registry.bundle import SCORES, Bundle, Manifest, Provenance
from clinray.registry.heldout import HeldOut
from clinray.registry.runs import Run
from clinray.reports.metrics import Outcome, bootstrap
from clinray.reports.page import render_report
from clinray.runtime.progress import log
from clinray.runtime.storage import home
from clinray.tasks.task import Task


@dataclass(frozen=True)
class Registered:
    """A new model version. `cost` is on the calibration cases, and `metrics` on the test cases."""

    name: str
    version: str
    run_id: str
    report: Path
    lower: float | None
    upper: float
    cost: float
    metrics: dict[str, float]
    left_out: dict[str, int]


def release(
    run: Run, task: Task, classes: Classes, trained: Provenance, folder: Path
) -> Registered:
    """`folder` holds the model and its held-out scores, and lies in a working folder."""
    held_out = HeldOut.load(folder / SCORES)
    calibration, test = held_out.split("calibration"), held_out.split("test")

    prices = task.costs.prices(classes.names, classes.two_sided)

    def search(name: str, limits: Limits) -> Search:
        raw, labels = calibration.raw[name], calibration.labels
        return search_thresholds(Contest(raw, labels, prices, limits))

    log.info("Searching thresholds on %s calibration cases.", f"{len(calibration.labels):,}")
    found = search("model", task.limits)
    policies = {"model": found.policy}
    if "baseline" in held_out.raw:
        try:
            policies["baseline"] = search("baseline", task.limits).policy
        except LimitsNotMet:
            policies["baseline"] = search("baseline", Limits()).policy
    manifest = Manifest(
        run_id=run.id, task=task, classes=classes.names, policy=found.policy, trained=trained
    )

    log.info("Writing the report on %s test cases.", f"{len(test.labels):,}")
    outcomes = {name: Outcome(p, test.raw[name], test.labels) for name, p in policies.items()}
    figures = bootstrap(outcomes, test.patients)
    report = home() / "reports" / task.name / run.id / "report.html"
    report.parent.mkdir(parents=True)
    report.write_text(render_report(manifest, outcomes, figures), "utf-8")
    metrics = {
        f"{prefix}_{figure}": estimate.value
        for name, prefix in (("model", "test"), ("baseline", "baseline"))
        for figure, estimate in figures.get(name, figures["model"]).items()
        if not math.isnan(estimate.value)
    }

    thresholds = found.policy.thresholds
    run.log_parameters({"calibration": found.policy.calibrator.method, **thresholds.model_dump()})
    run.log_trials(found.trials)
    run.log_curves((name, 0, value) for name, value in metrics.items())
    run.log_file(report)
    return Registered(
        name=task.name,
        version=run.register(Bundle.seal(folder, manifest), folder.parent),
        run_id=run.id,
        report=report,
        lower=thresholds.lower,
        upper=thresholds.upper,
        cost=found.policy.cost(calibration.raw["model"], calibration.labels),
        metrics=metrics,
        left_out=trained.left_out,
    )
