import os
import signal
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from synthetic import synthetic_notes

from clinray import UserError
from clinray.cohorts.inputs import LIST
from clinray.cohorts.labels import UNKNOWN
from clinray.encoder.chunks import Chunker
from clinray.models.hierarchical import Classification
from clinray.models.multimodal import Shape
from clinray.models.tokens import Tokens
from clinray.runtime.cluster import Cluster
from clinray.runtime.spool import stow
from clinray.training.launch import fit_weights
from clinray.training.learner import Learner
from clinray.training.loop import read_checkpoint, run_loop
from clinray.training.settings import TrainingSettings
from clinray.training.team import Team
from clinray.training.workers import plan_workers

CPU = torch.device("cpu")
# 25 rows in batches of 4 end with a batch of one, which leaves a second worker with nothing.
SETTINGS = TrainingSettings(epochs=4, batch_size=4, precision="full", patience=4)


@pytest.fixture(scope="module")
def problem(tiny_encoder, tmp_path_factory):
    notes = synthetic_notes(40, seed=3)[:30]
    # Some lack notes or events, and so may a worker's whole share.
    examples = {
        "notes": [[text] * (i % 7 != 3) for i, text in enumerate(notes["text"])],
        "events": [["a", "b", "new"][: i % 4] for i in range(30)],
    }
    vocabularies = {"events": ["a", "b"]}
    features = Tokens(Chunker.load(tiny_encoder), vocabularies)(
        pa.table(examples).cast(pa.schema(dict.fromkeys(examples, LIST)))
    )
    return Classification(
        shape=Shape(
            inputs=tuple(examples),
            vocabularies=vocabularies,
            targets=1,
            classes=2,
            event_pooling="max",
        ),
        encoder=tiny_encoder,
        dropout=0.1,
        places=pa.table(stow(features, tmp_path_factory.mktemp("chunks"))),
        sizes=features["tokens"].to_numpy(),
        labels=notes[["heart_failure"]].to_numpy(copy=True),
        held_out=np.arange(30) >= 25,
    )


def train_here(problem, settings):
    learner = Learner(problem, settings, CPU)
    return *run_loop(learner, None, lambda _: None, lambda _: None), learner


def third_gradient(problem):
    learner = Learner(problem, SETTINGS, CPU)
    for number, rows in enumerate([[0, 1, 2], [3], [4, 5, 6, 7, 8]]):
        loss = learner.team.add_up(learner.step(number, np.array(rows)))
    return loss.item(), learner.gradients


def test_a_label_that_nobody_gave_teaches_nothing(problem):
    partly = replace(problem, labels=np.where(np.arange(30)[:, None] < 2, UNKNOWN, problem.labels))
    network = partly.build().eval()
    both, known = (partly.loss(network, np.arange(first, 4)).item() for first in (0, 2))
    assert both == pytest.approx(known, rel=1e-4) and known > 0


def test_the_encoder_learns_from_the_first_step(problem):
    learner = Learner(problem, SETTINGS, CPU)
    learner.step(0, np.arange(4))
    assert learner.network.encoder.body.layers[0].qkv.weight.grad.norm() > 1e-3


def as_one_of_two(rank, problem, folder):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    torch.save(third_gradient(problem), folder / f"{rank}.pt")


def test_two_workers_take_the_same_gradient_step_as_one(problem, tmp_path):
    torch.multiprocessing.spawn(as_one_of_two, (problem, tmp_path), nprocs=2)
    loss, gradient = third_gradient(problem)
    for rank in range(2):
        shared_loss, shared_gradient = torch.load(tmp_path / f"{rank}.pt")
        assert shared_loss == pytest.approx(loss, rel=1e-5)
        assert (shared_gradient - gradient).norm() < 1e-4 * gradient.norm()


def test_a_killed_worker_resumes_and_ends_where_one_unharmed_worker_does(problem, tmp_path):
    steps = tmp_path / "steps"

    class Doomed(Classification):
        def loss(self, network, rows):
            step = torch.initial_seed()
            if Team().rank == 1 and network.training:
                with steps.open("a") as log:
                    print(step, file=log)
                if step == 17 and steps.read_text().split().count("17") == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
            return super().loss(network, rows)

    curves = []
    settings = SETTINGS.model_copy(update={"workers": 2, "checkpoint_seconds": 0})
    if torch.cuda.device_count() == 1:
        pytest.skip("two workers need two GPUs, or none")
    weights = fit_weights(Doomed(**vars(problem)), settings, tmp_path / "run", curves.extend)

    taken = list(map(int, steps.read_text().split()))
    assert taken.count(17) == 2 and taken.count(0) == 1
    history, best, _ = train_here(problem, SETTINGS)
    assert [point[:2] for point in curves] == [point[:2] for point in history.curves]
    assert [p[2] for p in curves] == pytest.approx([p[2] for p in history.curves], rel=1e-3)
    torch.testing.assert_close(weights, best, atol=2e-4, rtol=0)


def test_a_short_run_needs_no_ray_and_resumes_where_it_was_stopped(problem, tmp_path, monkeypatch):
    monkeypatch.setattr("clinray.training.launch.train_on_ray", None)
    settings, curves = SETTINGS.model_copy(update={"checkpoint_seconds": 0}), []

    def stop_late(points):
        if points[0][1] > 14:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_weights(problem, settings, tmp_path, stop_late, seconds_here=0)
    assert read_checkpoint(tmp_path)[0].step == 14
    state = torch.get_rng_state()
    weights = fit_weights(problem, settings, tmp_path, curves.append, seconds_here=0)
    assert torch.equal(state, torch.get_rng_state())
    assert [step for _, step, _ in curves[0]][-1] == 20

    history, best, _ = train_here(problem, SETTINGS)
    assert [point for points in curves for point in points] == history.curves
    torch.testing.assert_close(weights, best)


def test_training_stops_early_and_keeps_the_best_weights(problem):
    # The held-out rows are the training rows with the labels flipped, so learning only hurts.
    rows = np.tile(np.arange(15), 2)
    contrary = replace(
        problem,
        places=problem.places.take(rows),
        sizes=problem.sizes[rows],
        labels=np.r_[problem.labels[:15], 1 - problem.labels[:15]],
        held_out=np.arange(30) >= 15,
    )
    settings = SETTINGS.model_copy(update={"epochs": 30, "patience": 2})
    history, best, learner = train_here(contrary, settings)
    assert len(history.validation_losses) < 10 and history.epochs_since_best == 2
    learner.network.load_state_dict(best)
    assert learner.validation_loss() == pytest.approx(min(history.validation_losses))


def test_a_diverging_run_is_an_error_and_leaves_no_checkpoint(problem, tmp_path):
    settings = SETTINGS.model_copy(update={"learning_rate": 1e30})
    with pytest.raises(UserError, match=r"Lower the learning rates"):
        fit_weights(problem, settings, tmp_path / "run", print, seconds_here=0)
    assert not (tmp_path / "run").exists()


def test_loss_scaling_for_older_gpus_gives_the_unscaled_gradient(problem, monkeypatch):
    _, expected = third_gradient(problem)
    monkeypatch.setattr("clinray.encoder.devices.mixed_precision", lambda _: torch.float16)
    monkeypatch.setitem(globals(), "SETTINGS", SETTINGS.model_copy(update={"precision": "mixed"}))
    _, scaled = third_gradient(problem)
    assert 0 < (scaled - expected).norm() < 0.1 * expected.norm()


@given(st.lists(st.integers(1, 5000), max_size=20), st.integers(1, 6))
def test_workers_share_a_batch_whole_and_evenly(sizes, workers):
    sizes, shares = np.array(sizes, int), []
    for rank in range(workers):
        team = Team()
        team.rank, team.size = rank, workers
        shares.append(team.share(np.arange(len(sizes)), sizes))
    assert sorted(np.concatenate(shares)) == list(range(len(sizes)))
    assert np.ptp([sizes[share].sum() for share in shares]) <= sizes.max(initial=0)


@pytest.mark.parametrize(
    ("cores", "gpus", "asked", "plan"),
    [
        ((2,), 0, None, (1, {"CPU": 2}, 2)),
        ((2,), 0, 3, (3, {"CPU": 0.66}, 1)),
        ((8, 4), 0, None, (2, {"CPU": 4}, 4)),
        ((16,), 4, None, (4, {"GPU": 1}, 4)),
    ],
)
def test_workers_fit_the_cluster(cores, gpus, asked, plan):
    assert plan_workers(Cluster(cores, gpus, True), TrainingSettings(workers=asked)) == plan


@pytest.mark.slow
def test_workers_that_never_come_are_an_error(problem, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "1")
    monkeypatch.setattr("clinray.training.workers.STARTS", 1)
    monkeypatch.setattr("clinray.training.workers.plan_workers", lambda *_: (999, {"CPU": 1}, 1))
    with pytest.raises(UserError, match="did not give 999 workers"):
        fit_weights(problem, SETTINGS, tmp_path, print)
