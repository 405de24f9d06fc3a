"""Sharing a machine's cores with other jobs."""

import os


def share_cores() -> None:
    """As torch comes, a thread that waits for another spins for milliseconds. Beside a second such
    job, that can make both a hundred times slower. It is read when torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
