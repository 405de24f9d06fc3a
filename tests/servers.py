"""Real servers on loopback, started by the commands that a user would start them with."""

import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from select import select

import psutil
import pytest
import requests

from clinray.runtime import s3 as s3_module
from clinray.runtime.files import locate

ROOT = Path(__file__).parents[1]


def program(name):
    path = os.pathsep.join([os.environ["PATH"], f"{sys.prefix}/servers/bin"])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}: run `make servers`")


def free_ports(count):
    with ExitStack() as held:
        taken = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(one.getsockname()[1]) for one in taken]


def exports(text):
    return dict(re.findall(r"(\w+)=(\S+)", text))


@contextmanager
def script(name, *arguments, env=None):
    """One of the repository's servers, and the line or lines that it prints once it is up."""
    command = [sys.executable, ROOT / name, *arguments]
    process = psutil.Popen(command, env=os.environ | (env or {}), stdout=subprocess.PIPE)
    try:
        select([process.stdout], [], [])
        printed = process.stdout.read1().decode()
        assert printed, f"{name} did not start"
        yield process, printed
    finally:
        family = process.children(recursive=True) if process.poll() is None else []
        process.terminate()
        with suppress(psutil.TimeoutExpired):
            process.wait(30)
        for member in [process, *family]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


class Wire(socketserver.ThreadingTCPServer):
    """Passes bytes to a port on this machine, unless it is `cut`."""

    daemon_threads, block_on_close, request_queue_size, cut = True, False, 128, False

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select([near, far], [], [])[0]:
                    if not (data := end.recv(2**16)) or self.cut:
                        return
                    (far if end is near else near).sendall(data)


@dataclass
class Stores:
    folder: Path
    env: dict
    wire: Wire
    process: psutil.Process


@pytest.fixture(scope="session")
def stores():
    """MLflow with logins on PostgreSQL, and MinIO behind a wire that can be cut."""
    program("minio")
    port, s3_port, postgres_port = free_ports(3)
    ports = ["--port", port, "--s3-port", s3_port, "--postgres-port", postgres_port]
    # Not under pytest's folder, which the database's user may not enter.
    with tempfile.TemporaryDirectory() as folder, script("mlflow/serve.py", folder, *ports) as up:
        wire = Wire(int(s3_port))
        env = exports(Path(folder, "env").read_text()) | {"AWS_ENDPOINT_URL": wire.url}
        # Not the administrator, whom no permission holds back.
        user = {"username": "cluster", "password": uuid.uuid4().hex}
        login = "admin", env["MLFLOW_TRACKING_PASSWORD"]
        sign_up = f"{env['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/users/create"
        requests.post(sign_up, json=user, auth=login).raise_for_status()
        env |= {f"MLFLOW_TRACKING_{name.upper()}": value for name, value in user.items()}
        yield Stores(Path(folder), env, wire, up[0])
        wire.shutdown()


@pytest.fixture
def bucket(stores, monkeypatch):
    """A fresh prefix on S3, which this process can reach."""
    for name in filter(lambda name: name.startswith("AWS"), stores.env):
        monkeypatch.setenv(name, stores.env[name])
    s3_module.client.cache_clear()
    yield locate(f"s3://clinray/{uuid.uuid4().hex}")
    s3_module.client.cache_clear()


@dataclass
class Nodes:
    process: psutil.Process
    submitting: dict  # all that someone who submits jobs needs
    joining: dict  # and what a driver on a node needs

    def running(self, name):
        found = []
        for member in self.process.children(recursive=True):
            with suppress(psutil.Error):
                found += [member] * (name in " ".join(member.cmdline()[:1]))
        return sorted(found, key=psutil.Process.create_time)

    def busy(self):
        return self.running("ray::Map")


@contextmanager
def two_nodes(stores):
    with script("cluster/local.py", "--port", *free_ports(1), env=stores.env) as (process, printed):
        submitting, joining = map(exports, printed.split("#"))
        token = {"RAY_AUTH_TOKEN_PATH": submitting["RAY_AUTH_TOKEN_PATH"]}
        yield Nodes(process, submitting, stores.env | token | joining)
