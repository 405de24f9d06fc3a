"""Reaching MLflow: the server in MLFLOW_TRACKING_URI, or else SQLite in CLINRAY_HOME."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from clinray.runtime.errors import UserError
from clinray.runtime.privacy import keep_private
from clinray.runtime.storage import home, lasting_home

NOT_FOUND = "RESOURCE_DOES_NOT_EXIST"
REFUSALS = ("UNAUTHENTICATED", "PERMISSION_DENIED")
REFUSED = re.compile(r"error code 40[13]\b")


def tracking_uri() -> str:
    name = "MLFLOW_TRACKING_URI"
    return os.environ.get(name) or f"sqlite:///{lasting_home(name) / 'mlflow.db'}"


def artifact_root() -> str | None:
    """A server keeps its own artifacts. A bare database would put them in the current folder."""
    is_server = tracking_uri().startswith(("http:", "https:", "databricks"))
    return None if is_server else (home() / "artifacts").as_uri()


@contextmanager
def mlflow_client() -> Iterator[Any]:
    keep_private()
    # As MLflow comes, a wrong address takes four minutes to fail.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    uri = tracking_uri()
    try:
        # Two first runs would both create the database's tables.
        with FileLock(home() / "mlflow.lock"):
            client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        yield client
    except MlflowException as error:
        if REFUSED.search(error.message) or error.error_code in REFUSALS:
            raise UserError(
                "MLflow refused the login, or this action. Check MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, that user's permissions, and the model's name."
            ) from None
        cause = re.sub(r"//[^/@\s]*@", "//", error.message).partition("\n")[0][:300]
        raise UserError(
            f"MLflow failed: {cause}\nCheck MLFLOW_TRACKING_URI and its login, or unset it to "
            "use the store on this machine."
        ) from None


@contextmanager
def unless_there() -> Iterator[None]:
    """Around creating what may exist."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def registered_model(client: Any, name: str) -> Any | None:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == NOT_FOUND:
            return None
        raise
