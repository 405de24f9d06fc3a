"""Starting a private Ray on this machine, or joining the one that RAY_ADDRESS names."""

import atexit
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from clinray.runtime.errors import UserError
from clinray.runtime.privacy import keep_private

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LOOPBACK_ONLY = {
    # Despite its name, this is what binds Ray to 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
}
RAY_DEFAULTS = {
    "RAY_AUTH_MODE": "token",
    # Ray's core otherwise prints a harmless "error" for each pool of workers.
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    # Each checkpoint waits for this poll, which is two seconds as Ray comes.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    # It watches for drained nodes, in a process of its own. A restart covers those too.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Tune would take Ctrl-C for "stop early", and let the run go on with fewer trials.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}


@dataclass(frozen=True)
class Cluster:
    """What the live nodes offer, and the GPUs that CLINRAY_GPUS says they can grow to."""

    cores_by_node: tuple[int, ...]
    gpus: int
    on_loopback: bool


def ray_is_asked_for() -> bool:
    """Whether the user has sent all work to Ray."""
    return bool(os.environ.get("RAY_ADDRESS"))


def on_cluster() -> bool:
    """Whether workers may be on other machines."""
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def holds_gpu() -> bool | None:
    """Whether Ray has given this worker one. None outside a worker."""
    if not is_connected():
        return None
    import ray

    in_worker = ray.get_runtime_context().worker.mode == ray.WORKER_MODE
    return bool(ray.get_gpu_ids()) if in_worker else None


def connect() -> Cluster:
    """Start or join Ray, once for the life of the process."""
    keep_private()
    os.environ.update({**RAY_DEFAULTS, **os.environ})
    import ray

    if not ray.is_initialized():
        with _quietly():
            _join() if on_cluster() else _start()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    cores = [int(node["Resources"].get("CPU", 0)) for node in nodes]
    return Cluster(
        cores_by_node=tuple(filter(None, cores)) or (1,),
        gpus=max(int(ray.cluster_resources().get("GPU", 0)), _promised_gpus()),
        on_loopback=all(node["NodeManagerAddress"] in ("127.0.0.1", "::1") for node in nodes),
    )


def _promised_gpus() -> int:
    """A cluster that has scaled to zero shows none."""
    promised = os.environ.get("CLINRAY_GPUS") or "0"
    if not promised.isdecimal():
        raise UserError("CLINRAY_GPUS must be a whole number. Fix it, or unset it.")
    return int(promised) if on_cluster() else 0


@contextmanager
def _quietly() -> Iterator[None]:
    """Ray's core announces its log level straight to the process's stderr."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _start() -> None:
    import ray
    from ray._private import node, ray_constants
    from ray.experimental.internal_kv import _internal_kv_put

    os.environ.update(LOOPBACK_ONLY)
    ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read the switch when it was imported
    # Ray opens its folder to everyone, and objects spill into it. So it goes inside a private one.
    folder = tempfile.mkdtemp(prefix="clinray-", dir=os.environ.get("RAY_TMPDIR") or "/tmp")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(ray.shutdown)
    # Without a dashboard, this server's one job is usage statistics, for which it probes three
    # clouds' metadata addresses. No setting stops that.
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=f"{folder}/ray",
        )
    # Ray Train would wait twelve seconds for that server's address. An empty one fails at once.
    _internal_kv_put(
        ray_constants.DASHBOARD_ADDRESS, "", namespace=ray_constants.KV_NAMESPACE_DASHBOARD
    )


def _join() -> None:
    import ray

    if os.environ["RAY_ADDRESS"].startswith("http"):
        raise UserError(
            "RAY_ADDRESS is the cluster's Jobs API. Put this command in a job file for `clinray "
            "submit`, or move the address to RAY_API_SERVER_ADDRESS to work on this machine."
        )
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']} "
            f"({type(error).__name__}). Check the address and the token, or unset RAY_ADDRESS "
            "to work on this machine."
        ) from None
