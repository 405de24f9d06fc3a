"""Each command's result, for a person to read."""

from __future__ import annotations

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clinray.acronyms.gold import Measured
    from clinray.pipelines.annotate import Annotated
    from clinray.pipelines.answers import Current, Imported
    from clinray.pipelines.cohort import Built
    from clinray.pipelines.definitions import Defined
    from clinray.pipelines.demo import Demo
    from clinray.pipelines.distill import Distilled
    from clinray.pipelines.embed import Embedded
    from clinray.pipelines.expand import Expanded
    from clinray.pipelines.expander import Taught
    from clinray.pipelines.explain import Explained, Explanation
    from clinray.pipelines.extract import Extracted
    from clinray.pipelines.ingest import Ingested
    from clinray.pipelines.judging import Judged
    from clinray.pipelines.mine import Mined
    from clinray.pipelines.promote import Champion
    from clinray.pipelines.queue import Exported
    from clinray.pipelines.release import Registered, Reported
    from clinray.pipelines.score import Scored
    from clinray.pipelines.submit import Jobs, Submitted
    from clinray.pipelines.synth import Synthesized
    from clinray.pipelines.tasks import Listed
    from clinray.pipelines.thresholds import Searched
    from clinray.reports.audits import Audit


def synthesized(result: Synthesized) -> str:
    return f"{_table(result.rows)}\nSynthetic hospital: {result.folder}"


def ingested(result: Ingested) -> str:
    dropped = {f"dropped: {what}": count for what, count in result.dropped.items()}
    return f"{_table(result.rows | dropped)}\nRecords ({result.source}): {result.records}"


def listed(result: Listed) -> str:
    if result.text:
        return result.text.rstrip()
    return "\n".join(f"{name}\n    {about}" for name, about in result.tasks.items())


def built(result: Built) -> str:
    left_out = {f"left out: {step}": count for step, count in result.excluded.items()}
    labels = {f"  {t} = {k}": n for t, counts in result.labels.items() for k, n in counts.items()}
    splits = {f"  {split}": count for split, count in result.splits.items()}
    kept = {f"examples, from {result.patients:,} patients": result.examples}
    return f"{_table(left_out | kept | labels | splits)}\nExamples: {result.folder / 'examples'}"


def reported(result: Reported) -> str:
    return f"{_test_results(result.metrics)}\nReport: {result.report}"


def registered(result: Registered) -> str:
    several = len(result.thresholds) > 1
    rules = [f"{name}: " * several + _rule(**rule) for name, rule in result.thresholds.items()]
    lines = [f"Registered {result.name}, version {result.version}.", *rules, reported(result)]
    promote = f"{_program('clinray')} promote {result.name} {result.version}"
    gate = " --data LABELLED    # to compare it with any champion" * (result.version != "1")
    return "\n".join([*lines, f"If the report satisfies you: {promote}{gate}"])


def explained(result: Explained) -> str:
    lines = []
    for n, one in enumerate(result.explanations):
        lines.append(f"{one.target}: {_called(one)}")
        if result.uncorrected:
            lines.append(f"Before the correction: {_called(result.uncorrected[n])}")
        for reason in one.reasons:
            answer = f" [{reason.answer}: {reason.why}]" if reason.answer else ""
            quote = f": {reason.text!r}" if reason.text else ""
            lines.append(f"  {reason.effect:+6.2f}  {reason.kind:<8} {reason.name}{answer}{quote}")
    return "\n".join([*lines, "Each figure is how far the log-odds would fall without that part."])


def _called(one: Explanation) -> str:
    called = "needs review" if one.prediction is None else f"called '{one.prediction}'"
    return f"{called}. The probability of '{one.about}' is {one.probability:.1%}."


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
    others = {
        "skipped as done": result.skipped,
        "pending": result.pending,
        "excluded": result.excluded,
    }
    lines = [
        f"Scored {result.scored:,} with {result.model}/{result.version}; "
        f"{result.needs_review:,} need review.{_counts(others | {'rejected': result.rejected})}",
        f"Predictions: {result.predictions}",
    ]
    if result.rejected:
        lines.append(f"Rejected, with reasons: {result.predictions.parent / 'rejected'}")
    if result.skipped and not result.scored:
        lines.append("To redo what another version scored, add --rescore.")
    return "\n".join(lines)


def embedded(result: Embedded) -> str:
    others = _counts({"skipped as done": result.skipped, "rejected": result.rejected})
    return f"Embedded {result.embedded:,}.{others}\nEmbeddings: {result.embeddings}"


def defined(result: Defined) -> str:
    return (
        f"Found {result.found:,} definitions in {result.notes:,} notes."
        f"{_counts({'rejected': result.rejected})}\nDefinitions: {result.definitions}"
    )


def mined(result: Mined) -> str:
    counts = {name: count for name, count in vars(result).items() if isinstance(count, int)}
    return f"{_table(counts)}\nInventory: {result.inventory}"


def taught(result: Taught) -> str:
    reference = f"{result.name}/{result.version}"
    lines = [f"Registered {reference}: {result.acronyms:,} acronyms, {result.senses:,} senses."]
    if cases := result.metrics.get("mined_cases"):
        accuracy = result.metrics["mined_accuracy"]
        lines.append(f"Right in {accuracy:.1%} of {cases:,} held-out contexts with several senses.")
    following = f"{_program('clinray')} acronyms expand {reference} --data NOTES --out DIR"
    return "\n".join([*lines, f"Report: {result.report}", f"Next:   {following}"])


def expanded(result: Expanded) -> str:
    return (
        f"Expanded {result.expanded:,} acronyms in {result.notes:,} notes; "
        f"{result.needs_review:,} need review.{_counts({'rejected': result.rejected})}\n"
        f"Expansions: {result.expansions}"
    )


def measured(result: Measured) -> str:
    shares = {
        "right": result.accuracy,
        "right, as a mean over acronyms": result.macro_accuracy,
        "of acronyms with several senses beat chance": result.beat_chance,
        "sent to review": result.review_share,
        "of the rest are right": result.accuracy_when_sure,
        **{f"right among the surest {share}": x for share, x in result.by_coverage.items()},
    }
    unknown = _counts({"uses of acronyms that it does not know": result.unknown})
    return f"{result.uses:,} uses of {result.acronyms:,} acronyms.{unknown}\n{_shares(shares)}"


def extracted(result: Extracted) -> str:
    merged = _counts({"near-duplicates, kept as wordings": result.merged})
    return (
        f"Wrote {result.concepts:,} concepts.{merged}\nHave a clinician prune them: {result.file}"
    )


def annotated(result: Annotated) -> str:
    others = {
        "skipped as done": result.skipped,
        "failed": result.failed,
        "rejected": result.rejected,
    }
    share = f", judging {result.judged / result.pairs:.1%} of the pairs" if result.pairs else ""
    done = f"Annotated {result.annotated:,}{share}.{_counts(others)}"
    return f"{done}\nAnnotations: {result.annotations}"


def judged(result: Judged) -> str:
    lines = [
        f"Of {result.pairs:,} pairs, {result.accuracy:.1%} are right; "
        f"balanced accuracy is {result.balanced_accuracy:.3f}."
    ]
    for answer, counts in result.confusion.items():
        lines.append(
            f"  labelled {answer:<10}" + ", ".join(f"{n:,} {a}" for a, n in counts.items())
        )
    if result.threshold is not None:
        lines.append(
            f"A retrieval.threshold of {result.threshold:.2f} keeps 95% of the paraphrases."
        )
    return "\n".join([*lines, f"Answers: {result.file}"])


def distilled(result: Distilled) -> str:
    teacher = result.teacher_notes_a_second
    return (
        f"On {result.test_notes:,} unseen notes, its kappa with the teacher went from "
        f"{result.before.kappa:.3f} to {result.after.kappa:.3f}.\n"
        f"It judges {result.notes_a_second:.2f} notes a second"
        f"{f', and the teacher {teacher:.2f}' if teacher else ''}.\n"
        f"Use it with: --set judge.model={result.judge}"
    )


def exported(result: Exported) -> str:
    others = {"beyond the limit": result.beyond_limit}
    others["unsure, but not in --data as they were scored"] = result.not_in_source
    return (
        f"Queued {result.unsure:,} unsure cases and {result.audits:,} audits.{_counts(others)}\n"
        f"Queue: {result.queue}\nFill in its column `answer`, then run `clinray review import`."
    )


def imported(result: Imported) -> str:
    others = _counts({"imported before": result.unchanged, "unanswered": result.unanswered})
    lines = [f"Imported {result.imported:,} answers.{others}"]
    if result.corrected:
        lines.append(f"{result.corrected:,} replace an earlier answer.")
    if result.outdated:
        lines.append(f"{result.outdated:,} are for inputs that have changed since.")
    return "\n".join([*lines, *_audits(result.audits)])


def current(result: Current) -> str:
    counts = f"{result.answered:,} answered by people, {result.needs_review:,} waiting for review"
    others = _counts(
        {
            "rejected on a later night": result.later_rejected,
            "rejected, with no result": result.never_scored,
        }
    )
    lines = [f"{result.rows:,} results: {counts}.{others}", *_audits(result.audits)]
    return "\n".join([*lines, f"Results: {result.file}"])


def jobs(result: Jobs | Submitted) -> str:
    lines = [
        f"{job.id}  {job.status}" + f", exit {job.exit_code}" * bool(job.exit_code)
        for job in getattr(result, "jobs", [result])
    ]
    return "\n".join(lines) or "There are no jobs."


def demo(result: Demo) -> str:
    clinray, hospital = _program("clinray"), shlex.quote(str(result.hospital))
    return f"""
The demo trained {result.name}/{result.version} on a synthetic hospital and made it the champion.
{_test_results(result.metrics)}
It scored {result.scored} new admissions, and sent {result.needs_review} to review.

Open:
  report       {result.report}
  predictions  {result.predictions}
  embeddings   {result.embeddings}
  task file    {result.task}

Run next:
  # What if a missed case cost ten times as much?
  {clinray} thresholds {result.name}@champion --false-negative 50
  # Why was this admission called as it was?
  {clinray} explain {result.name}@champion --data {hospital} --id 20000004
  # The built-in tasks, to run on MIMIC or to copy for a question of your own.
  {clinray} tasks
  # Browse the runs.
  MLFLOW_DISABLE_TELEMETRY=true {_program("mlflow")} ui --backend-store-uri \
{shlex.quote(result.tracking_uri)}"""


def _audits(audits: dict[str, Audit]) -> list[str]:
    return [
        f"Version {version} was right in {audit.accuracy:.1%} of {audit.cases:,} audited decisions "
        f"(95% interval: {audit.low:.1%} to {audit.high:.1%})."
        for version, audit in audits.items()
    ]


def _rule(lower: float | None, upper: float | None) -> str:
    if lower is None:
        return f"Review unless the confidence in the answer is above {upper:.4g}."
    if lower == upper:
        return f"Positive above {upper:.6g}, and otherwise negative. Nothing is reviewed."
    return f"Negative below {lower:.6g}, positive above {upper:.6g}, review in between."


def _test_results(metrics: dict[str, float]) -> str:
    costs = [metrics[f"test_{name}"] for name in ("cost", "review_share", "cost_without_review")]
    # A model on n-grams is its own baseline.
    differs = metrics.get("baseline_brier", metrics["test_brier"]) != metrics["test_brier"]
    baseline = f" (baseline: {metrics['baseline_auroc']:.3f})" if differs else ""
    return f"Test AUROC {metrics['test_auroc']:.3f}{baseline}. {_costs(*costs)}"


def _table(counts: dict[str, int]) -> str:
    return "\n".join(f"{count:>12,}  {what}" for what, count in counts.items())


def _shares(shares: dict[str, float | None]) -> str:
    return "\n".join(f"{x:>8.1%}  {what}" for what, x in shares.items() if x is not None)


def _costs(cost: float, share: float, without: float) -> str:
    return f"A case costs {cost:.3f} with {share:.0%} reviewed, and {without:.3f} with none."


def _counts(counts: dict[str, int]) -> str:
    told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f" Also: {told}." if told else ""


def _program(name: str) -> str:
    """As it can be typed, even where the virtual environment is not activated."""
    beside = Path(sys.executable).with_name(name)
    return name if shutil.which(name) == str(beside) else shlex.quote(str(beside))
