"""Progress on a terminal, and a line now and then elsewhere."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

log = logging.getLogger("clinray")

SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much of `total` is done."""
    began = last_line = time.monotonic()
    first = -1  # a resumed job does not start from nothing
    on_terminal = sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=not on_terminal) as bar:
        task = bar.add_task(description, total=total)

        def show(done: int) -> None:
            nonlocal began, first, last_line
            if first < 0:
                began, first = time.monotonic(), done
            bar.update(task, completed=done)
            if not on_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                minutes = (time.monotonic() - began) / 60 * (total - done) / max(done - first, 1)
                left = f", about {math.ceil(minutes):,} min left" if done > first else ""
                log.info("%s: %d%%%s", description, 100 * done // total, left)
                last_line = time.monotonic()

        yield show
