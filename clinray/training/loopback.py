"""A rendezvous through a file. PyTorch's usual one listens on every interface, with no token."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)


@dataclass
class FileRendezvous(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # A new file each time: one left by a killed group would point at dead workers.
        url = f"file://{backend_config.folder}/{uuid.uuid4().hex}.rendezvous"
        size = len(worker_group)
        worker_group.execute(_set_torch_distributed_env_vars)
        calls = [
            worker_group.execute_single_async(
                rank, _setup_torch_process_group, backend_config.backend, rank, size, url
            )
            for rank in range(size)
        ]
        ray.get(calls)
