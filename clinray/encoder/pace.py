"""Roughly how fast a model reads, which decides where a job runs and how it is cut."""

from dataclasses import dataclass, replace

from clinray.encoder.settings import CONFIG, Described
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
    prepares_with_network: bool = False

    def then(self, other: "Pace") -> "Pace":
        """Of this work followed by the other's."""
        on_gpu = 1 / (1 / (self.gpu or self.core) + 1 / (other.gpu or other.core))
        return Pace(
            core=1 / (1 / self.core + 1 / other.core),
            gpu=on_gpu if self.gpu or other.gpu else None,
            alone=self.alone or other.alone,
        )

    def times(self, passes: int) -> "Pace":
        return replace(self, core=self.core / passes, gpu=self.gpu and self.gpu / passes)

    @property
    def here(self) -> float:
        """In this process, where a network uses the GPU or else every core."""
        if not self.gpu:
            return self.core
        import torch

        return self.gpu if torch.cuda.is_available() else self.core * torch.get_num_threads()


def pace_of(encoder: Location) -> Pace:
    config = Described.read(encoder / CONFIG)
    a_token = config.layers * (24 * config.width + 4 * config.chunk_tokens) * config.width
    flops = a_token / CHARACTERS_A_TOKEN
    return Pace(core=FLOPS_OF_A_CORE / flops, gpu=FLOPS_OF_A_GPU / flops)
