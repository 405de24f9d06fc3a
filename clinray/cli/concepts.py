"""The commands for concepts."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import clinray
from clinray.cli import summaries
from clinray.cli.options import Columns, Data, Json, Out, Settings, command
from clinray.cli.running import pairs, run, values

app = typer.Typer(
    help="Check notes against clinical statements.",
    epilog="Example: clinray concepts annotate dementia --data notes.csv --out annotated",
    no_args_is_help=True,
)
Sheet = Annotated[str, Option(metavar="FILE", help="A .csv or .xlsx file to write.")]


@command(app, "concepts extract chapter.txt --out concepts.csv")
def extract(
    reference: Annotated[str, Argument(help="A text file, a folder of them, or a starter list.")],
    out: Sheet,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Write a list of concepts from a reference text.

    The starter lists are dementia, liver-disorders and tumour-extent.
    """
    run(
        lambda: clinray.concepts_extract(reference, out, set=values(set, "--set")),
        summaries.extracted,
        json,
    )


@command(app, "concepts annotate concepts.csv --data notes.csv --out annotated")
def annotate(
    concepts: Annotated[str, Argument(help="A list's file, a starter list, or a task file.")],
    data: Data,
    out: Out,
    set: Settings = None,
    only_estimate: Annotated[
        bool, Option("--only-estimate", help="Say what a server would be asked, and stop.")
    ] = False,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write each note's answer to each concept.

    A second run does only the notes that are new, changed or failed.
    """

    def annotated() -> Any:
        given: dict[str, Any] = {"set": values(set, "--set"), "columns": pairs(column, "--column")}
        return clinray.concepts_annotate(concepts, data, out, only_estimate=only_estimate, **given)

    run(annotated, summaries.annotated, json)


@command(app, "concepts evaluate pairs.csv --out judged.csv")
def evaluate(
    gold: Annotated[str, Argument(help="A table of text, concept and answer.")],
    out: Sheet,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Score a judge against labelled pairs."""
    run(
        lambda: clinray.concepts_evaluate(gold, out, set=values(set, "--set")),
        summaries.judged,
        json,
    )


@command(app, "concepts distill annotated --data notes.csv --out judge")
def distill(
    annotated: Annotated[str, Argument(help="The --out of `concepts annotate`.")],
    data: Data,
    out: Out,
    set: Settings = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Train a small local judge on another judge's answers."""
    run(
        lambda: clinray.concepts_distill(
            annotated, data, out, set=values(set, "--set"), columns=pairs(column, "--column")
        ),
        summaries.distilled,
        json,
    )
