"""The arguments and options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

MODEL_HELP = "NAME@ALIAS, NAME/VERSION, an MLflow URI or a bundle's folder."
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Data = Annotated[str, Option(metavar="SRC", help="A table of notes, a MIMIC folder, or records.")]
Out = Annotated[str, Option(metavar="DIR", help="The folder for the results.")]
Name = Annotated[str, Argument(help="The registered model.")]
Encoder = Annotated[str | None, Option(metavar="NAME", help="A Hugging Face model, or its folder.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="OURS=YOURS", help="Name a column, as in text=REPORT. Can be repeated."),
]
Scored = Annotated[str, Argument(metavar="DIR", help="The --out of `score`.")]
Model = Annotated[str, Argument(help=MODEL_HELP)]
TaskName = Annotated[str, Argument(help="A YAML task file, or a built-in task's name.")]
Changes = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Change a key of the task file. Can be repeated."),
]
Settings = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Change a setting. Can be repeated.")
]


def command(group: Typer, example: str, name: str | None = None) -> Any:
    return group.command(name, epilog=f"\b\nExample:\n  clinray {example}")
