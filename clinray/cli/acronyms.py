"""The commands for acronyms."""

from typing import Annotated

import typer
from typer import Argument, Option

import clinray
from clinray.cli import summaries
from clinray.cli.options import Columns, Data, Json, Model, Out, Settings, command
from clinray.cli.running import pairs, run, values

app = typer.Typer(
    help="Find what acronyms stand for.",
    epilog="Example: clinray acronyms mine pmc/ --out mined",
    no_args_is_help=True,
)
Preset = Annotated[
    str | None, Option(metavar="NAME", help="A published method, such as classe-gator-published.")
]
OnlySenses = Annotated[
    str | None, Option(metavar="FILE", help="An inventory: the only acronyms and senses to give.")
]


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
    query: Annotated[
        list[str] | None,
        Option(metavar="WORD", help="Mine only the articles that hold it. Can be repeated."),
    ] = None,
    preset: Preset = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write an inventory of senses, and their contexts.

    After a failure, the same command does what is left.
    """
    run(
        lambda: clinray.acronyms_mine(
            corpus,
            out,
            fewest_articles=fewest_articles,
            query=query or (),
            preset=preset,
            columns=pairs(column, "--column"),
        ),
        summaries.mined,
        json,
    )


@command(app, "acronyms train mined --name acronyms --senses ours.csv --notes notes.csv")
def train(
    mined: Annotated[str, Argument(help="The --out of `acronyms mine`.")],
    name: Annotated[str, Option(help="The name to register it under.")],
    senses: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A table of acronym, sense and frequency. Can be repeated."),
    ] = None,
    notes: Annotated[
        list[str] | None,
        Option(metavar="SRC", help="Your own notes, without labels. Can be repeated."),
    ] = None,
    preset: Preset = None,
    set: Settings = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Train and register an expander, with no labelled data.

    After a failure, the same command resumes from the last checkpoint.
    """
    run(
        lambda: clinray.acronyms_train(
            mined,
            name,
            senses=senses or (),
            notes=notes or (),
            preset=preset,
            set=values(set, "--set"),
            columns=pairs(column, "--column"),
        ),
        summaries.taught,
        json,
    )


@command(app, "acronyms expand acronyms/1 --data notes.csv --out expanded")
def expand(
    model: Model,
    data: Data,
    out: Out,
    only_senses: OnlySenses = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write the sense of each acronym in each note."""
    run(
        lambda: clinray.acronyms_expand(
            model, data, out, only_senses=only_senses, columns=pairs(column, "--column")
        ),
        summaries.expanded,
        json,
    )


@command(app, "acronyms evaluate acronyms/1 gold.csv")
def evaluate(
    model: Model,
    gold: Annotated[str, Argument(help="CASI's file, or a table of acronym, sense and text.")],
    only_senses: OnlySenses = None,
    json: Json = False,
) -> None:
    """Score an expander on uses whose sense is known."""
    run(
        lambda: clinray.acronyms_evaluate(model, gold, only_senses=only_senses),
        summaries.measured,
        json,
    )
