"""A real Ray head and a worker on this machine, on loopback, until Ctrl-C.

    python cluster/local.py

Jobs get this shell's variables, such as CLINRAY_STORAGE, MLFLOW_TRACKING_URI and AWS's.
"""

import os
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest import mock

import typer

from clinray.runtime.cluster import LOOPBACK_ONLY, RAY_DEFAULTS
from clinray.runtime.privacy import keep_private

STORE_BYTES = 500_000_000


@contextmanager
def started_head(port: int, cores: int) -> Iterator[Any]:
    keep_private()
    os.environ.update({**RAY_DEFAULTS, **os.environ, **LOOPBACK_ONLY})
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)
    # A job runs whichever `python` comes first.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with TemporaryDirectory(prefix="clinray-", dir="/tmp") as folder:
        Path(folder, "token").write_text(os.environ.pop("RAY_AUTH_TOKEN", secrets.token_hex(32)))
        os.environ |= {"RAY_AUTH_TOKEN_PATH": f"{folder}/token", "RAY_TMPDIR": folder}
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        # Without this file in its home, the dashboard probes three clouds' metadata addresses.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        start_dashboard = Node.start_api_server

        def at_home(*arguments: Any, **options: Any) -> None:
            with mock.patch.dict(os.environ, HOME=folder):
                start_dashboard(*arguments, **options)

        cluster = Cluster()
        try:
            with mock.patch.object(Node, "start_api_server", at_home):
                cluster.add_node(
                    num_cpus=cores,
                    object_store_memory=STORE_BYTES,
                    include_dashboard=True,
                    dashboard_port=port,
                    dashboard_agent_listen_port=0,
                )
            yield cluster
        finally:
            cluster.shutdown()


def main(port: Annotated[int, typer.Option(help="The Jobs API's.")] = 8265) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    cores = max(1, (os.cpu_count() or 1) // 2)
    with started_head(port, cores) as cluster:
        from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus

        cluster.add_node(
            num_cpus=cores,
            num_gpus=Gpus.get_current_node_num_accelerators(),
            object_store_memory=STORE_BYTES,
            # In the head's folder, it would unpack a job's code over the running job.
            runtime_env_dir_name="worker_resources",
        )
        sys.stdout.write(
            f"export RAY_API_SERVER_ADDRESS=http://127.0.0.1:{port}\n"
            f"export RAY_AUTH_TOKEN_PATH={os.environ['RAY_AUTH_TOKEN_PATH']}\n"
            "# To run commands on it without `submit`, also:\n"
            f"export RAY_ADDRESS={cluster.address} RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0\n"
        )
        sys.stdout.flush()
        signal.pause()


if __name__ == "__main__":
    typer.run(main)
