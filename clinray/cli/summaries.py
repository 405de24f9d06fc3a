"""Each command's result, for a person to read."""

from __future__ import annotations

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clinray.pipelines.demo import Demo
    from clinray.pipelines.embed import Embedded
    from clinray.pipelines.promote import Champion
    from clinray.pipelines.release import Registered
    from clinray.pipelines.score import Scored
    from clinray.pipelines.thresholds import Searched


def registered(result: Registered) -> str:
    return (
        f"Registered {result.name}, version {result.version}.\n"
        f"{_rule(result.lower, result.upper)}\n{_test_results(result.metrics)}\n"
        f"Report: {result.report}\n"
        f"Next:   {_program('clinray')} promote {result.name} {result.version}"
    )


def searched(result: Registered | Searched) -> str:
    from clinray.pipelines.release import Registered

    if isinstance(result, Registered):
        return registered(result)
    costs = _costs(result.cost, result.review_share, result.cost_without_review)
    return f"{_rule(result.lower, result.upper)}\n{costs}"


def champion(result: Champion) -> str:
    lines = [f"Version {result.version} is the champion of {result.name}."]
    if gate := result.comparison:
        lines.append(
            f"On {gate.cases:,} cases new to both, it costs {gate.challenger_cost:.3f} a case, "
            f"and version {result.previous} costs {gate.champion_cost:.3f}."
        )
    return "\n".join(lines)


def scored(result: Scored) -> str:
    others = {"skipped as done": result.skipped, "excluded": result.excluded}
    return (
        f"Scored {result.scored:,} with {result.model}/{result.version}; "
        f"{result.needs_review:,} need review.{_counts(others | {'rejected': result.rejected})}\n"
        f"Predictions: {result.predictions}"
    )


def embedded(result: Embedded) -> str:
    others = _counts({"skipped as done": result.skipped, "rejected": result.rejected})
    return f"Embedded {result.embedded:,}.{others}\nEmbeddings: {result.embeddings}"


def demo(result: Demo) -> str:
    clinray, task = _program("clinray"), shlex.quote(str(result.task))
    return f"""
The demo trained {result.name}/{result.version} on synthetic notes and made it the champion.
{_test_results(result.metrics)}
It scored {result.scored} new notes, and sent {result.needs_review} to review.

Open:
  report       {result.report}
  predictions  {result.predictions}
  embeddings   {result.embeddings}
  task file    {result.task}

Run next:
  # What if a missed case cost ten times as much?
  {clinray} thresholds {result.name}@champion --false-negative 50
  # Your own notes: copy the task file, and change its name, label and encoder.
  cp {task} task.yaml && {clinray} train task.yaml --data YOUR_NOTES.csv
  # Browse the runs.
  MLFLOW_DISABLE_TELEMETRY=true {_program("mlflow")} ui --backend-store-uri \
{shlex.quote(result.tracking_uri)}"""


def _rule(lower: float | None, upper: float) -> str:
    if lower is None:
        return f"Review unless the likeliest class has a probability above {upper:.4g}."
    if lower == upper:
        return f"Positive above {upper:.6g}, and otherwise negative. Nothing is reviewed."
    return f"Negative below {lower:.6g}, positive above {upper:.6g}, review in between."


def _test_results(metrics: dict[str, float]) -> str:
    costs = [metrics[f"test_{name}"] for name in ("cost", "review_share", "cost_without_review")]
    return (
        f"Test AUROC {metrics['test_auroc']:.3f} (n-gram baseline: "
        f"{metrics['baseline_auroc']:.3f}). {_costs(*costs)}"
    )


def _costs(cost: float, share: float, without: float) -> str:
    return f"A case costs {cost:.3f} with {share:.0%} reviewed, and {without:.3f} with none."


def _counts(counts: dict[str, int]) -> str:
    told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f" Also: {told}." if told else ""


def _program(name: str) -> str:
    """As it can be typed, even where the virtual environment is not activated."""
    beside = Path(sys.executable).with_name(name)
    return name if shutil.which(name) == str(beside) else shlex.quote(str(beside))
