"""The commands of the nightly round: the review loop, and jobs on a cluster."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import clinray
from clinray.cli import summaries
from clinray.cli.options import Columns, Data, Json, Scored, command
from clinray.cli.running import pairs, run
from clinray.runtime.errors import UserError

app = typer.Typer()
review = typer.Typer(
    help="Hand unsure cases to people, and take their answers back.",
    epilog="Example: clinray review export scored --data notes.csv --out queue.xlsx",
    no_args_is_help=True,
)
app.add_typer(review, name="review")


@command(review, "review export scored --data notes.csv --out queue.xlsx", "export")
def review_export(
    scored: Scored,
    data: Data,
    out: Annotated[str, Option(metavar="FILE", help="A .xlsx or .csv file.")],
    audit: Annotated[
        float | None, Option(metavar="SHARE", help="Of automatic decisions, to check at random.")
    ] = None,
    limit: Annotated[int | None, Option(help="The most rows to write.")] = None,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Write the queue, most valuable first, with its notes."""
    size: dict[str, Any] = {"audit": audit, "limit": limit}
    run(
        lambda: clinray.review_export(scored, data, out, columns=pairs(column, "--column"), **size),
        summaries.exported,
        json,
    )


@command(review, "review import scored queue.xlsx", "import")
def review_import(
    scored: Scored,
    file: Annotated[str, Argument(help="The queue, with answers filled in.")],
    json: Json = False,
) -> None:
    """Store people's answers."""
    run(lambda: clinray.review_import(scored, file), summaries.imported, json)


@command(app, "current scored --out current.parquet")
def current(
    scored: Scored,
    out: Annotated[str, Option(metavar="FILE", help="A .parquet, .csv or .xlsx file.")],
    json: Json = False,
) -> None:
    """Write each example's latest result, with people's answers."""
    run(lambda: clinray.current(scored, out), summaries.current, json)


@command(app, "submit jobs/train.yaml --set task=task.yaml --set data=s3://bucket/notes")
def submit(
    job: Annotated[str | None, Argument(help="A YAML job file.")] = None,
    set: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Give one of its parameters. Can be repeated."),
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Return once it is submitted.")] = False,
    listing: Annotated[bool, Option("--list", help="List the cluster's jobs.")] = False,
    follow: Annotated[str | None, Option(metavar="ID", help="Follow a job to its end.")] = None,
    stop: Annotated[str | None, Option(metavar="ID", help="Stop a job.")] = None,
    json: Json = False,
) -> None:
    """Run a command as a Ray job, and exit as it does.

    The cluster is the one in RAY_API_SERVER_ADDRESS. Ctrl-C leaves the job running.
    """

    def chosen() -> Any:
        if sum(map(bool, [job, listing, follow, stop])) != 1:
            raise UserError("Give one of: a job file, --list, --follow ID or --stop ID.")
        if job:
            return clinray.submit(job, set=pairs(set, "--set"), detach=detach, json=json)
        if follow:
            return clinray.follow_job(follow)
        return clinray.stop_job(stop) if stop else clinray.list_jobs()

    run(chosen, summaries.jobs, json)
