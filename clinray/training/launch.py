"""Where the loop runs: on Ray Train or, if it takes only seconds, in this process."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from clinray.encoder.devices import best_device
from clinray.encoder.network import WEIGHTS, save_weights
from clinray.encoder.pace import CHARACTERS_A_TOKEN, pace_of
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, files_under, publish, remove_tree
from clinray.runtime.progress import log
from clinray.runtime.stages import worth_ray
from clinray.training.learner import Learner, Problem, steps_an_epoch
from clinray.training.loop import CHECKPOINT, Curves, History, following, run_loop
from clinray.training.settings import TrainingSettings
from clinray.training.workers import train_on_ray

PASSES_A_STEP = 3  # forwards, and twice that backwards
SECONDS_A_STEP = 0.03  # beside the encoder's work


def fit_weights(
    problem: Problem,
    settings: TrainingSettings,
    checkpoints: Location | None,
    on_curves: Callable[[Curves], None],
    seconds_here: float = math.inf,
) -> dict[str, Tensor]:
    """The best weights. A run that finds one of its `checkpoints` resumes. With no place for
    them, it runs here and in silence, as a task on Ray must."""
    try:
        if checkpoints:
            history, best = _train_resumably(
                problem, settings, checkpoints, on_curves, seconds_here
            )
        else:
            unbroken = settings.model_copy(update={"checkpoint_seconds": math.inf})
            learner = Learner(problem, unbroken, best_device())
            history, best = run_loop(learner, None, lambda _: None, lambda _: None)
    except Exception as error:  # Ray Train wraps torch's
        if "out of memory" not in str(error).lower():
            raise
        raise UserError(
            "Training ran out of memory. Free the GPU of other jobs, or lower the "
            "setting chunk_tokens."
        ) from None
    if history.diverged:
        if checkpoints:
            remove_tree(checkpoints)
        raise UserError(
            f"The loss stopped being a number at step {history.step}. "
            "Lower the learning rates, or set precision to full."
        )
    return best


def fine_tune(
    problem: Problem,
    settings: TrainingSettings,
    encoder: Location | None,
    checkpoints: Location | None,
    on_curves: Callable[[Curves], None],
) -> dict[str, Tensor]:
    """Save the encoder's best weights over those in its folder, and return the others."""
    seconds = SECONDS_A_STEP * steps_an_epoch(problem, settings)
    if encoder:
        seconds += PASSES_A_STEP * CHARACTERS_A_TOKEN * problem.sizes.sum() / pace_of(encoder).here
    weights = fit_weights(problem, settings, checkpoints, on_curves, seconds * settings.epochs)
    inside = "encoder.body."
    if encoder:
        own = {k.removeprefix(inside): t for k, t in weights.items() if k.startswith(inside)}
        save_weights(own, encoder / WEIGHTS)
    return {name: tensor for name, tensor in weights.items() if not name.startswith(inside)}


def _train_resumably(
    problem: Problem,
    settings: TrainingSettings,
    folder: Location,
    on_curves: Callable[[Curves], None],
    seconds_here: float,
) -> tuple[History, dict[str, Tensor]]:
    on_ray = (settings.workers or 1) > 1 or worth_ray(seconds_here)
    if kept := [name for name in files_under(folder) if name.endswith(CHECKPOINT)]:
        log.info("Resuming from the checkpoint of an earlier run.")
        on_ray = kept != [CHECKPOINT]  # Ray Train keeps its own in a subfolder
    with following(steps_an_epoch(problem, settings) * settings.epochs, on_curves) as tell:
        history, best = (train_on_ray if on_ray else _train_here)(problem, settings, folder, tell)
        tell(history)
    return history, best


def _train_here(
    problem: Problem, settings: TrainingSettings, folder: Location, tell: Callable[[History], None]
) -> tuple[History, dict[str, Tensor]]:
    file, device = folder / CHECKPOINT, best_device()

    def keep(saved: Path | None) -> None:
        assert saved is not None
        publish(file, (saved / CHECKPOINT).read_bytes())

    # The loop seeds torch, which in this process belongs to the caller.
    with torch.random.fork_rng([device] * (device.type == "cuda")):
        learner = Learner(problem, settings, device)
        return run_loop(learner, folder if file.is_file() else None, keep, tell)
