"""What the workers of one run do together. A lone process is a team of one."""

import numpy as np
import torch.distributed as dist
from torch import Tensor


class Team:
    def __init__(self) -> None:
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.size = dist.get_world_size() if dist.is_initialized() else 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """This worker's rows, which may be none. The longest left goes to whoever has least."""
        loads = np.zeros(self.size)
        mine = []
        for row in rows[np.argsort(-sizes[rows], kind="stable")]:
            worker = loads.argmin()
            loads[worker] += sizes[row]
            if worker == self.rank:
                mine.append(row)
        return np.array(mine, np.int64)

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor
