"""The commands. Nothing heavy is imported until one runs, so that --help is instant."""

import atexit
import gc
from functools import partial
from typing import Annotated, Any

import typer
from typer import Argument, Option

import clinray
from clinray.cli import acronyms, concepts, operations, summaries
from clinray.cli.options import (
    MODEL_HELP,
    Changes,
    Columns,
    Data,
    Encoder,
    Json,
    Model,
    Name,
    Out,
    TaskName,
    command,
)
from clinray.cli.running import pairs, run, values

app = typer.Typer(
    help="From clinical notes to registered models and scored decisions.",
    epilog="Example: clinray demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can show local variables, which hold notes
)


_command = partial(command, app)


def _print_version(asked: bool) -> None:
    if asked:
        print(clinray.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the program's own options from here."""


@_command("demo")
def demo(encoder: Encoder = None, json: Json = False) -> None:
    """Train, promote, score and embed, on a synthetic hospital."""
    run(lambda: clinray.demo(encoder=encoder), summaries.demo, json)


@_command("synth hospital --format mimic4 --patients 2000 --seed 1")
def synth(
    out: Annotated[str, Argument(metavar="DIR", help="The folder to write.")],
    format: Annotated[str | None, Option(metavar="mimic3|mimic4", help="The files' form.")] = None,
    patients: Annotated[int | None, Option(help="How many.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same files.")] = None,
    notes_a_stay: Annotated[int | None, Option(help="On average.")] = None,
    words_a_note: Annotated[int | None, Option(help="On average.")] = None,
    json: Json = False,
) -> None:
    """Write a synthetic hospital, with notes."""
    size: dict[str, Any] = {"notes_a_stay": notes_a_stay, "words_a_note": words_a_note}
    run(
        lambda: clinray.synth(out, format=format, patients=patients, seed=seed, **size),
        summaries.synthesized,
        json,
    )


@_command("ingest mimic-iv --out records")
def ingest(
    source: Annotated[str, Argument(help="A MIMIC folder, or a table of notes.")],
    out: Out,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Read a source once, into records that --data also takes."""
    run(
        lambda: clinray.ingest(source, out, columns=pairs(column, "--column")),
        summaries.ingested,
        json,
    )


@_command("tasks opioid-use-disorder > task.yaml")
def tasks(
    name: Annotated[str | None, Argument(help="The task to print.")] = None, json: Json = False
) -> None:
    """List the built-in tasks, or print one to copy."""
    run(lambda: clinray.list_tasks(name), summaries.listed, json)


@_command("cohort opioid-prescription --data mimic --out cohort")
def cohort(task: TaskName, data: Data, out: Out, set: Changes = None, json: Json = False) -> None:
    """Write a task's examples, and who was excluded and why."""
    run(lambda: clinray.cohort(task, data, out, set=values(set, "--set")), summaries.built, json)


@_command("train task.yaml --data notes.csv --set model.epochs=2")
def train(
    task: TaskName,
    data: Data,
    reviewed: Annotated[
        str | None, Option(metavar="DIR", help="A folder of `score`, whose answers to learn too.")
    ] = None,
    set: Changes = None,
    json: Json = False,
) -> None:
    """Fit, calibrate, report on and register a model.

    After a failure, the same command resumes from the last checkpoint.
    """
    run(
        lambda: clinray.train(task, data, reviewed=reviewed, set=values(set, "--set")),
        summaries.registered,
        json,
    )


@_command("thresholds t-stage@champion --false-positive 10 --false-negative 5 --review 1")
def thresholds(
    model: Annotated[str | None, Argument(help=MODEL_HELP)] = None,
    scores: Annotated[
        str | None, Option(metavar="FILE", help="In place of a model: a table of score and label.")
    ] = None,
    false_positive: Annotated[float | None, Option(help="The cost of a false positive.")] = None,
    false_negative: Annotated[float | None, Option(help="The cost of a false negative.")] = None,
    review: Annotated[float | None, Option(help="The cost of a review.")] = None,
    limit: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SHARE",
            help="max_review, min_ppv, min_npv, min_sensitivity or confidence. Can be repeated.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Search the thresholds again, without retraining.

    A model gets a new version with the same weights, and keeps the costs and limits not given.
    """
    costs: dict[str, Any] = {
        "false_positive": false_positive,
        "false_negative": false_negative,
        "review": review,
    }
    run(
        lambda: clinray.thresholds(model, scores=scores, limits=values(limit, "--limit"), **costs),
        summaries.searched,
        json,
    )


@_command("evaluate t-stage@champion --data next-year.csv")
def evaluate(
    model: Model,
    data: Data,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="In place of the task's file of labels.")
    ] = None,
    all_patients: Annotated[
        bool, Option("--all-patients", help="Keep patients whose ids were seen in training.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a model's report on other labelled data."""
    run(
        lambda: clinray.evaluate(model, data, labels=labels, all_patients=all_patients),
        summaries.reported,
        json,
    )


@_command("promote t-stage 2 --data labelled.csv")
def promote(
    name: Name,
    version: Annotated[str, Argument(help="The version to promote.")],
    data: Annotated[
        str | None, Option(metavar="SRC", help="Labelled data, to compare it with the champion.")
    ] = None,
    overrule: Annotated[
        str | None, Option(metavar="REASON", help="Promote it even if worse, and record why.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a version the champion, if it is no worse."""
    run(
        lambda: clinray.promote(name, version, data=data, overrule=overrule),
        summaries.champion,
        json,
    )


@_command("rollback t-stage")
def rollback(name: Name, json: Json = False) -> None:
    """Go back to the champion before this one."""
    run(lambda: clinray.rollback(name), summaries.champion, json)


@_command("score t-stage@champion --data new-notes.csv --out scored")
def score(
    model: Model,
    data: Data,
    out: Out,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Leave out examples from before this time.")
    ] = None,
    rescore: Annotated[
        bool, Option("--rescore", help="Also redo what another version has scored.")
    ] = False,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Decide the examples that are new or changed."""
    run(
        lambda: clinray.score(
            model, data, out, since=since, rescore=rescore, columns=pairs(column, "--column")
        ),
        summaries.scored,
        json,
    )


@_command("explain opioid-use-disorder@champion --data mimic --id 20000104")
def explain(
    model: Model,
    data: Data,
    id: Annotated[str, Option(help="The id of the note, admission or patient.")],
    correct: Annotated[
        list[str] | None,
        Option(metavar="CONCEPT=ANSWER", help="Try another answer to a concept. Can be repeated."),
    ] = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Show the notes, passages, events or concepts that moved one prediction."""
    run(
        lambda: clinray.explain(
            model, data, id, correct=pairs(correct, "--correct"), columns=pairs(column, "--column")
        ),
        summaries.explained,
        json,
    )


@_command("embed --data notes.csv --encoder sentence-transformers/all-MiniLM-L6-v2 --out vectors")
def embed(
    data: Data,
    out: Out,
    encoder: Encoder = None,
    pooling: Annotated[
        str | None, Option(metavar="cls|mean", help="A chunk's [CLS] vector, or its tokens' mean.")
    ] = None,
    chunk_tokens: Annotated[int | None, Option(help="The length of a chunk.")] = None,
    precision: Annotated[
        str | None, Option(metavar="mixed|full|reduced", help="`reduced` is faster on many CPUs.")
    ] = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write one vector for each note."""
    chunks: dict[str, Any] = {"encoder": encoder, "pooling": pooling, "chunk_tokens": chunk_tokens}
    chunks["precision"] = precision
    run(
        lambda: clinray.embed(data, out, columns=pairs(column, "--column"), **chunks),
        summaries.embedded,
        json,
    )


app.add_typer(operations.app)
app.add_typer(acronyms.app, name="acronyms")
app.add_typer(concepts.app, name="concepts")


def main() -> None:
    # Looking for garbage among the libraries' million objects, as they load and again at exit,
    # would take a quarter of a short command's time. Young objects are collected as ever.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    app(prog_name="clinray")
