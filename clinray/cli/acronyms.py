"""The commands for acronyms."""

from typing import Annotated

import typer
from typer import Argument, Option

import clinray
from clinray.cli import summaries
from clinray.cli.options import Columns, Data, Json, Out, command
from clinray.cli.running import pairs, run

app = typer.Typer(
    help="Find what acronyms stand for.",
    epilog="Example: clinray acronyms mine pmc/ --out mined",
    no_args_is_help=True,
)


@command(app, "acronyms definitions --data abstracts.csv --out defined")
def definitions(data: Data, out: Out, column: Columns = None, json: Json = False) -> None:
    """Write the acronyms that each note defines."""
    run(
        lambda: clinray.acronyms_definitions(data, out, columns=pairs(column, "--column")),
        summaries.defined,
        json,
    )


@command(app, "acronyms mine pmc/ notes.csv --out mined")
def mine(
    corpus: Annotated[
        list[str],
        Argument(help="PubMed Central's .tar.gz, JATS files, folders of either, or notes."),
    ],
    out: Out,
    fewest_articles: Annotated[
        int | None, Option(help="How many must define a sense for it to be kept.")
    ] = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write an inventory of senses, and their contexts.

    After a failure, the same command does what is left.
    """
    run(
        lambda: clinray.acronyms_mine(
            corpus, out, fewest_articles=fewest_articles, columns=pairs(column, "--column")
        ),
        summaries.mined,
        json,
    )
