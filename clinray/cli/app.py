"""The commands. Nothing heavy is imported until one runs, so that --help is instant."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import clinray
from clinray.cli import summaries
from clinray.cli.running import pairs, run, values

app = typer.Typer(
    help="From clinical notes to registered models and scored decisions.",
    epilog="Example: clinray demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can show local variables, which hold notes
)

MODEL_HELP = "NAME@ALIAS, NAME/VERSION, an MLflow URI or a bundle's folder."
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Data = Annotated[str, Option(metavar="SRC", help="A table of notes, or a folder of them.")]
Out = Annotated[str, Option(metavar="DIR", help="The folder for the results.")]
Name = Annotated[str, Argument(help="The registered model.")]
Encoder = Annotated[str | None, Option(metavar="NAME", help="A Hugging Face model, or its folder.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="OURS=YOURS", help="Name a column, as in text=REPORT. Can be repeated."),
]


def _command(example: str) -> Any:
    return app.command(epilog=f"\b\nExample:\n  clinray {example}")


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
    """Train, promote, score and embed, on synthetic notes."""
    run(lambda: clinray.demo(encoder=encoder), summaries.demo, json)


@_command("train task.yaml --data notes.csv --set model.epochs=2")
def train(
    task: Annotated[str, Argument(help="A YAML task file.")],
    data: Data,
    set: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Change a key of the task file. Can be repeated."),
    ] = None,
    json: Json = False,
) -> None:
    """Fit, calibrate, report on and register a model.

    After a failure, the same command resumes from the last checkpoint.
    """
    run(lambda: clinray.train(task, data, set=values(set, "--set")), summaries.registered, json)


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


@_command("promote t-stage 2 --data labelled.csv")
def promote(
    name: Name,
    version: Annotated[str, Argument(help="The version to promote.")],
    data: Annotated[
        str | None, Option(metavar="SRC", help="Labelled notes, to compare it with the champion.")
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
    model: Annotated[str, Argument(help=MODEL_HELP)],
    data: Data,
    out: Out,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Leave out notes from before this time.")
    ] = None,
    rescore: Annotated[
        bool, Option("--rescore", help="Also redo what another version has scored.")
    ] = False,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Decide the notes that are new or changed."""
    run(
        lambda: clinray.score(
            model, data, out, since=since, rescore=rescore, columns=pairs(column, "--column")
        ),
        summaries.scored,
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
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write one vector for each note."""
    chunks: dict[str, Any] = {"encoder": encoder, "pooling": pooling, "chunk_tokens": chunk_tokens}
    run(
        lambda: clinray.embed(data, out, columns=pairs(column, "--column"), **chunks),
        summaries.embedded,
        json,
    )


def main() -> None:
    app(prog_name="clinray")
