"""One gradient step, the same however many workers share it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from clinray.encoder import devices
from clinray.encoder.network import Encoder
from clinray.records.lists import within_budget
from clinray.training.settings import TrainingSettings
from clinray.training.team import Team

RATE_TIMES_WIDTH = 5e-5 * 768
LARGEST_GRADIENT_NORM = 1.0


class Problem(Protocol):
    """What to learn. It is sent to every worker, so it names its data and does not hold it."""

    @property
    def sizes(self) -> np.ndarray:
        """Tokens in each row."""

    @property
    def held_out(self) -> np.ndarray:
        """Whether each row is kept for early stopping."""

    def build(self) -> nn.Module:
        """A network whose parameters are in `encoder` (which may be None), `top` and `join`."""

    def loss(self, network: nn.Module, rows: np.ndarray) -> Tensor:
        """The sum over these rows."""


class Learner:
    def __init__(self, problem: Problem, settings: TrainingSettings, device: torch.device) -> None:
        self.problem, self.settings, self.device, self.team = problem, settings, device, Team()
        self.steps_an_epoch = steps_an_epoch(problem, settings)
        torch.manual_seed(settings.seed)
        self.network = problem.build().to(device)
        encoder = self.network.encoder
        assert encoder is None or isinstance(encoder, Encoder)
        self.tokens_at_once = encoder.training_tokens if encoder else math.inf
        mixed = settings.precision != "full"
        self.dtype = devices.mixed_precision(device) if mixed else torch.float32
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.optimizer = torch.optim.AdamW(self._parameter_groups(encoder), fused=True)
        self.gradients = _one_buffer([p for p in self.network.parameters() if p.requires_grad])

    def step(self, number: int, rows: np.ndarray) -> Tensor:
        """Learn from one batch. Returns this worker's part of its mean loss."""
        self.network.train()
        torch.manual_seed(self.settings.seed << 32 | number)
        self.gradients.zero_()
        total = torch.zeros((), device=self.device)
        for loss in self._losses(rows):
            self.scaler.scale(loss).backward()
            total += loss.detach()
        # The step's only exchange, so a worker with fewer rows, or none, cannot be waited for.
        self.team.add_up(self.gradients)
        self.scaler.scale(total)  # a worker with no rows has not started its scaler yet
        self.scaler.unscale_(self.optimizer)
        self.gradients *= (LARGEST_GRADIENT_NORM / (self.gradients.norm() + 1e-6)).clamp(max=1)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * self._warm_up_then_decay(number)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return total

    def validation_loss(self) -> float:
        self.network.eval()
        total = torch.zeros((), device=self.device)
        with torch.no_grad():
            for loss in self._losses(np.flatnonzero(self.problem.held_out)):
                total += loss
        return self.team.add_up(total).item()

    def weights(self) -> dict[str, Tensor]:
        """Without the frozen ones, which `build` gives again."""
        frozen = {name for name, p in self.network.named_parameters() if not p.requires_grad}
        tensors = self.network.state_dict().items()
        return {name: t.to("cpu", copy=True) for name, t in tensors if name not in frozen}

    def state(self) -> dict[str, Any]:
        rest = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
        return {"network": self.weights(), **rest}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(self.network.state_dict() | state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _losses(self, rows: np.ndarray) -> Iterator[Tensor]:
        """This worker's terms of the mean loss over `rows`, as many at once as memory allows."""
        mine = self.team.share(rows, self.problem.sizes)
        for group in within_budget(self.problem.sizes[mine], self.tokens_at_once):
            with devices.autocast(self.device, self.dtype):
                loss = self.problem.loss(self.network, mine[group]) / len(rows)
            yield loss

    def _warm_up_then_decay(self, number: int) -> float:
        steps = self.steps_an_epoch * self.settings.epochs
        rising = math.ceil(steps * self.settings.warmup)
        return min((number + 1) / (rising + 1), (steps - number) / max(1, steps - rising))

    def _parameter_groups(self, encoder: Encoder | None) -> list[dict[str, Any]]:
        peaks = {"top": self.settings.top_learning_rate, "join": self.settings.join_learning_rate}
        if encoder:
            peaks["encoder"] = self.settings.learning_rate or RATE_TIMES_WIDTH / encoder.width
        groups = defaultdict(list)
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                groups[name.partition(".")[0], parameter.ndim > 1].append(parameter)
        return [
            {
                "params": group,
                "peak": peaks[part],
                "weight_decay": self.settings.weight_decay * decays,
            }
            for (part, decays), group in groups.items()
        ]


def steps_an_epoch(problem: Problem, settings: TrainingSettings) -> int:
    return math.ceil((~problem.held_out).sum() / settings.batch_size)


def _one_buffer(parameters: list[nn.Parameter]) -> Tensor:
    """Make all gradients views of one tensor, to zero, add up and clip in one call each."""
    buffer = torch.zeros(sum(p.numel() for p in parameters), device=parameters[0].device)
    views = buffer.split([p.numel() for p in parameters])
    for parameter, view in zip(parameters, views, strict=True):
        parameter.grad = view.view_as(parameter)
    return buffer
