"""MLflow with logins, on PostgreSQL and MinIO, without Docker. All are on loopback, until Ctrl-C.

    python mlflow/serve.py FOLDER

FOLDER keeps the data, and the passwords, which are made up at the first start. `. FOLDER/env`
points a shell at the servers. `make servers` installs PostgreSQL and MinIO.
"""

import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import boto3
import psycopg2
import requests
import typer

from clinray.runtime.privacy import NO_CALLS_OUT

SECRETS = ("admin", "database", "flask", "s3")
BUCKETS = ("mlflow", "clinray")
SECONDS_TO_START = 180
# PostgreSQL refuses to run as root.
DATABASE_USER = "nobody" if os.geteuid() == 0 else None


def program(name: str) -> str:
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin")), Path(sys.prefix, "servers/bin")]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return found or sys.exit(f"{name} is not installed. Run `make servers`.")


@contextmanager
def running(command: list, log: Path, ready: Callable[[], Any], **options: Any) -> Iterator[None]:
    """A server, from when `ready` stops raising."""
    with log.open("ab") as lines:
        server = subprocess.Popen(command, stdout=lines, stderr=lines, process_group=0, **options)
    deadline = time.monotonic() + SECONDS_TO_START
    try:
        while True:
            time.sleep(0.3)
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"A server did not start. See {log}.")
            with suppress(OSError, psycopg2.Error):
                ready()
                break
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGINT)
        server.wait()


def answers(url: str) -> Callable[[], None]:
    return lambda: requests.get(url, timeout=5).raise_for_status()


@contextmanager
def postgres(folder: Path, port: int, password: str) -> Iterator[dict[str, str]]:
    """Yields the variables that lead to it. They keep the password out of command lines."""
    data, owner = folder / "postgres", {"user": DATABASE_USER, "cwd": "/"}
    if not (data / "db/PG_VERSION").exists():
        data.mkdir(exist_ok=True)
        (data / "password").write_text(password)
        if DATABASE_USER:
            folder.chmod(0o711)
            shutil.chown(data, DATABASE_USER)
            shutil.chown(data / "password", DATABASE_USER)
        login = ["-U", "mlflow", "-A", "scram-sha-256", "--pwfile", data / "password"]
        initdb = [program("initdb"), "-D", data / "db", "-E", "UTF8", "--no-locale", *login]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **owner)
        (data / "password").unlink()

    def ready() -> None:
        psycopg2.connect(f"postgresql://mlflow:{password}@127.0.0.1:{port}/postgres").close()

    command = [program("postgres"), "-D", data / "db", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    with running(command, folder / "postgres.log", ready, **owner):
        yield {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGPASSWORD": password}


@contextmanager
def minio(folder: Path, port: int, password: str) -> Iterator[dict[str, str]]:
    url = f"http://127.0.0.1:{port}"
    settings = {"MINIO_ROOT_USER": "clinray", "MINIO_ROOT_PASSWORD": password}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [program("minio"), "server", folder / "s3", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", folder / "certs", "--quiet"]
    ready = answers(f"{url}/minio/health/cluster")
    with running(command, folder / "minio.log", ready, env=os.environ | settings):
        s3 = boto3.Session("clinray", password, region_name="us-east-1").client(
            "s3", endpoint_url=url
        )
        for bucket in BUCKETS:
            with suppress(s3.exceptions.BucketAlreadyOwnedByYou):
                s3.create_bucket(Bucket=bucket)
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "clinray",
            "AWS_SECRET_ACCESS_KEY": password,
        }


@contextmanager
def tracking(folder: Path, port: int, secret: dict, stores: dict) -> Iterator[dict[str, str]]:
    url, here = f"http://127.0.0.1:{port}", Path(__file__).absolute().parent
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": str(here / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": secret["admin"],
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secret["flask"],
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    command = ["sh", here / "start.sh", "--port", str(port), "--workers", "1"]
    environment = os.environ | NO_CALLS_OUT | stores | settings
    with running(
        command, folder / "mlflow.log", answers(f"{url}/health"), env=environment, cwd=folder
    ):
        yield {
            "MLFLOW_TRACKING_URI": url,
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": secret["admin"],
        }


def main(
    folder: Path,
    port: Annotated[int, typer.Option(help="MLflow's.")] = 5000,
    s3_port: int = 9000,
    postgres_port: int = 5433,
) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.umask(0o077)
    os.environ |= NO_CALLS_OUT
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    if not (kept := folder / "secrets.json").exists():
        kept.write_text(json.dumps({name: secrets.token_hex(24) for name in SECRETS}))
    secret = json.loads(kept.read_text())
    with (
        postgres(folder, postgres_port, secret["database"]) as database,
        minio(folder, s3_port, secret["s3"]) as s3,
        tracking(folder, port, secret, database | s3) as mlflow,
    ):
        variables = mlflow | s3 | {"CLINRAY_STORAGE": "s3://clinray/storage"}
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        (folder / "env").write_text("".join(lines))
        print(f". {shlex.quote(str(folder / 'env'))}\n", end="", flush=True)
        signal.pause()


if __name__ == "__main__":
    typer.run(main)
