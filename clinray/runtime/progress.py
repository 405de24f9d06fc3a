"""Progress on a terminal, and a line a minute elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

log = logging.getLogger("clinray")

SECONDS_BETWEEN_LINES = 60


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much of `total` is done."""
    last_line = time.monotonic()
    on_terminal = sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=not on_terminal) as bar:
        task = bar.add_task(description, total=total)

        def show(done: int) -> None:
            nonlocal last_line
            bar.update(task, completed=done)
            if not on_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                log.info("%s: %d%%", description, 100 * done // total)
                last_line = time.monotonic()

        yield show
