"""Roughly how fast a model reads, which decides where a job runs and how it is cut."""

import json
from dataclasses import dataclass

from clinray.encoder.chunks import CONFIG
from clinray.runtime.files import Location

CHARACTERS_A_TOKEN = 4
FLOPS_OF_A_CORE = 1e11
FLOPS_OF_A_GPU = 2e14


@dataclass(frozen=True)
class Pace:
    """Characters a second. Only a network has a pace on a GPU."""

    core: float
    gpu: float | None = None
    alone: bool = False  # it waits on a server, from one process, and gives NaN if that fails

    @property
    def here(self) -> float:
        """In this process, where a network uses the GPU or else every core."""
        if not self.gpu:
            return self.core
        import torch

        return self.gpu if torch.cuda.is_available() else self.core * torch.get_num_threads()


def pace_of(encoder: Location) -> Pace:
    config = json.loads((encoder / CONFIG).read_bytes())
    width = config["width"]
    flops = config["layers"] * (24 * width + 4 * config["chunk_tokens"]) * width
    flops /= CHARACTERS_A_TOKEN
    return Pace(core=FLOPS_OF_A_CORE / flops, gpu=FLOPS_OF_A_GPU / flops)
