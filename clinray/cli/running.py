"""What every command does around its pipeline: streams, errors and exit codes."""

import json
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import is_dataclass
from typing import Any

import typer

from clinray.runtime.errors import UserError
from clinray.runtime.s3 import S3Path

MISTAKE, ALARM = 2, 3


class _ToStderr(logging.Handler):
    """Looks the stream up for each line, as a progress bar swaps it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def run(pipeline: Callable[[], Any], describe: Callable[[Any], str], as_json: bool) -> None:
    log = logging.getLogger("clinray")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    # Unwind on a scheduler's stop signal too, so that results are flushed and working files go.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with redirect_stdout(sys.stderr):
            result = pipeline()
    except UserError as error:
        _fail(str(error), as_json)
    except (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        cause = f"Cannot use {error.filename}: {error.strerror}. Check the path."
        _fail(str(UserError(cause)), as_json)
    else:
        print(json.dumps(result, default=_plain) if as_json else describe(result))
        if alarm := getattr(result, "alarm", None):
            print(f"Alarm: {alarm}", file=sys.stderr)
            raise typer.Exit(ALARM)
        if code := getattr(result, "exit_code", None):
            raise typer.Exit(code)


def pairs(assignments: list[str] | None, option: str) -> dict[str, str]:
    """The values of an option that is repeated as KEY=VALUE."""
    split = [assignment.partition("=") for assignment in assignments or []]
    for key, sign, _ in split:
        if not (key and sign):
            raise UserError(f"{option} takes KEY=VALUE, and '{key}' is not that.")
    return {key.strip(): value.strip() for key, _, value in split}


def values(assignments: list[str] | None, option: str) -> dict[str, Any]:
    """As `pairs`, with each value read as it would be in a task file."""
    from clinray.tasks.files import parse_yaml

    return {k: parse_yaml(v, f"{option} {k}") for k, v in pairs(assignments, option).items()}


def _plain(value: Any) -> Any:
    return vars(value) if is_dataclass(value) and not isinstance(value, S3Path) else str(value)


def _fail(message: str, as_json: bool) -> None:
    print(f"Error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    raise typer.Exit(MISTAKE)
