"""Reaching Ray's Jobs API."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from clinray.runtime.cluster import RAY_DEFAULTS
from clinray.runtime.errors import UserError
from clinray.runtime.privacy import keep_private


@contextmanager
def jobs_client() -> Iterator[Any]:
    address = os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS", "")
    if address in ("", "local"):
        raise UserError(
            "No cluster is named. Set RAY_API_SERVER_ADDRESS, as in http://127.0.0.1:8265, and "
            "RAY_AUTH_TOKEN."
        )
    keep_private()
    os.environ.update({**RAY_DEFAULTS, **os.environ})
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        yield JobSubmissionClient(address)
    except AuthenticationError:
        raise UserError(
            f"The cluster at {address} refused the token, or there is none. Set RAY_AUTH_TOKEN or "
            "RAY_AUTH_TOKEN_PATH to the cluster's."
        ) from None
    except OSError:
        raise UserError(
            f"Cannot reach Ray's Jobs API at {address}. Check the address, and that the head is "
            "up. A job that was running goes on: `clinray submit --list` shows it."
        ) from None
    except RuntimeError as error:
        if "status code 404" in str(error):
            raise UserError("There is no such job. `clinray submit --list` shows them.") from None
        raise UserError(f"Ray's Jobs API failed: {str(error).strip().splitlines()[-1]}") from None
