"""The training loop. Every worker runs it, and they all draw the same batches."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from clinray.runtime.files import Location
from clinray.runtime.progress import progress
from clinray.training.learner import Learner

Curves = list[tuple[str, int, float]]  # each point is (name, step, value)

CHECKPOINT = "checkpoint.pt"
STEPS_A_POINT = 10


@dataclass
class History:
    step: int = 0
    finished: bool = False
    diverged: bool = False
    curves: Curves = field(default_factory=list)

    @property
    def validation_losses(self) -> list[float]:
        return [value for name, _, value in self.curves if name == "validation_loss"]

    @property
    def epochs_since_best(self) -> int:
        losses = self.validation_losses
        return len(losses) - 1 - int(np.argmin(losses)) if losses else 0


def run_loop(
    learner: Learner,
    resume_from: Location | None,
    publish: Callable[[Path | None], None],
    tell: Callable[[History], None],
) -> tuple[History, dict[str, Tensor]]:
    """Train to the end. All workers call `publish` together, the leader with a checkpoint. The
    leader also calls `tell` as it goes, and returns the best weights."""
    settings, team = learner.settings, learner.team
    history, best = _resume(learner, resume_from)
    rows = np.flatnonzero(~learner.problem.held_out)
    saved_at = time.monotonic()
    losses: list[Tensor] = []
    order = None

    while not history.finished:
        epoch, batch = divmod(history.step, learner.steps_an_epoch)
        if order is None or batch == 0:
            order = np.random.default_rng([settings.seed, epoch]).permutation(rows)
        start = batch * settings.batch_size
        losses.append(learner.step(history.step, order[start : start + settings.batch_size]))
        history.step += 1
        ends_epoch = batch + 1 == learner.steps_an_epoch
        # Reading the loss makes the host wait for the GPU, so it is done now and then.
        if history.step % STEPS_A_POINT and not ends_epoch:
            continue

        overdue = time.monotonic() - saved_at >= settings.checkpoint_seconds
        tally = torch.stack([torch.stack(losses).mean(), losses[0].new_tensor(overdue)])
        loss, any_overdue = team.add_up(tally).tolist()
        losses.clear()
        history.curves.append(("training_loss", history.step, loss))
        if ends_epoch:
            if learner.problem.held_out.any():
                history.curves.append(("validation_loss", history.step, learner.validation_loss()))
            if history.epochs_since_best == 0 and team.leads:
                best = learner.weights()
            out_of_patience = history.epochs_since_best >= settings.patience
            history.finished = out_of_patience or epoch + 1 == settings.epochs
        if not math.isfinite(loss + history.curves[-1][2]):
            history.finished = history.diverged = True

        if team.leads:
            tell(history)
        if history.finished or any_overdue:
            _checkpoint(learner, history, best, publish)
            saved_at = time.monotonic()
    return history, best


@contextmanager
def following(
    steps: int, on_curves: Callable[[Curves], None]
) -> Iterator[Callable[[History], None]]:
    """Yields a `tell` that shows the progress, and passes on each point of the curves once."""
    passed_on = 0

    def tell(history: History) -> None:
        nonlocal passed_on
        show(history.step)
        if new := history.curves[passed_on:]:
            on_curves([(name, step, value) for name, step, value in new])
            passed_on += len(new)

    with progress("Training", steps) as show:
        yield tell


def read_checkpoint(folder: Location) -> tuple[History, dict[str, Tensor], dict]:
    """The history, the best weights so far, and the learner's state."""
    with (folder / CHECKPOINT).open("rb") as file:
        saved = torch.load(file, map_location="cpu", weights_only=True)
    return History(**saved["history"]), saved["best"], saved["learner"]


def _resume(learner: Learner, folder: Location | None) -> tuple[History, dict[str, Tensor]]:
    if folder is None:
        return History(), {}
    history, best, state = read_checkpoint(folder)
    if not history.finished:
        learner.restore(state)
    return history, best


def _checkpoint(
    learner: Learner,
    history: History,
    best: dict[str, Tensor],
    publish: Callable[[Path | None], None],
) -> None:
    if not learner.team.leads:
        publish(None)
        return
    state = {} if history.finished else learner.state()
    with TemporaryDirectory() as folder:
        saved = {"history": asdict(history), "best": best, "learner": state}
        torch.save(saved, Path(folder, CHECKPOINT))
        publish(Path(folder))
