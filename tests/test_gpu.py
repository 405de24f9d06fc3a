"""The GPU paths. Those marked `gpu` are skipped without one; the rest check what a CPU can."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import clinray
from clinray.encoder import devices, packing
from clinray.encoder.layers import Layer
from clinray.encoder.network import Encoder
from clinray.pipelines.demo import ENCODER
from clinray.registry.versions import find_model
from clinray.runtime.cluster import connect
from clinray.runtime.stages import through_model

UNEVEN = [512, 512, 300, 77, 77, 9, 2]
FULL = [512] * 128


def chunks_of(lengths):
    random = np.random.default_rng(0)
    return pa.array([random.integers(1000, 9000, n) for n in lengths], pa.large_list(pa.int32()))


def fused(encoder):
    for layer in encoder.modules():
        if isinstance(layer, Layer):
            layer.fuse()
    return encoder


def gradient(encoder, chunks, dtype):
    with devices.autocast(encoder.device, dtype):
        encoder(chunks)[:, ::2].mean().backward()
    return torch.cat([p.grad.to_dense().flatten().cpu() for p in encoder.parameters()])


def test_flash_attention_is_given_the_right_offsets(tiny_encoder, monkeypatch):
    calls = []

    def as_documented(query, key, value, query_offsets, key_offsets, longest_query, longest_key):
        assert query_offsets.dtype == key_offsets.dtype == torch.int32
        assert all(x.ndim == 3 and x.stride(-1) == 1 for x in (query, key, value))
        calls.append((longest_query, longest_key))
        asking, asked = query_offsets.diff().tolist(), key_offsets.diff().tolist()
        sequences = zip(query.split(asking), key.split(asked), value.split(asked), strict=True)
        attended = [
            scaled_dot_product_attention(*(x.transpose(0, 1) for x in s)) for s in sequences
        ]
        return torch.cat(attended, 1).transpose(0, 1)

    encoder, chunks = Encoder(tiny_encoder), chunks_of(UNEVEN)
    expected = encoder(chunks)
    monkeypatch.setattr(devices, "pack_tokens", lambda _: sum(UNEVEN))
    monkeypatch.setattr(packing, "has_flash_attention", lambda _: True)
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", as_documented)
    torch.testing.assert_close(encoder(chunks), expected, atol=1e-4, rtol=0)
    assert calls == [(512, 512), (1, 512)]


ON_A_PRETENDED_GPU = """
import ray, pyarrow as pa
from functools import partial
from clinray import UserError
from clinray.runtime.stages import fan_out, through_model
ray.init = partial(ray.init, num_gpus=1)
def stage(block):
    return block.append_column(f"gpus {block.num_columns}", [[len(ray.get_gpu_ids())] * len(block)])
blocks = [pa.table({"n": [1, 2]}), pa.table({"n": [3]})]
for results in fan_out(stage, blocks, on_ray=True, use_gpus=True), through_model(
    stage, stage, blocks, on_ray=True, is_network=True
):
    print(sorted(list(block.to_pydict().values()) for block in results))

def device(usable, _):
    import torch
    from clinray.encoder.devices import best_device
    torch.cuda.is_available = lambda: usable
    return pa.table({"device": [best_device().type]})
for usable, asked in (True, True), (True, False), (False, True):
    try:
        print(*next(fan_out(partial(device, usable), blocks[:1], on_ray=True, use_gpus=asked))[0])
    except UserError as error:
        print(str(error)[:20])
"""


def test_only_the_stages_that_ask_get_the_gpu_and_they_get_whole_blocks():
    ran = subprocess.run([sys.executable, "-c", ON_A_PRETENDED_GPU], capture_output=True, text=True)
    assert ran.stdout.splitlines()[-5:] == [
        "[[[1, 2], [1, 1]], [[3], [1]]]",
        "[[[1, 2], [0, 0], [1, 1]], [[3], [0], [1]]]",
        "cuda",
        "cpu",
        "A worker holds a GPU",
    ], ran.stderr


def test_a_model_travels_without_its_weights(hierarchical, tmp_path):
    model = find_model("deep/1", tmp_path).bundle.model()
    assert model.network and len(pickle.dumps(model)) < 10_000


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("lengths", [UNEVEN, FULL], ids=["flash", "cudnn"])
def test_half_precision_agrees_with_the_cpu(tiny_encoder, lengths, compiled):
    chunks, encoder = chunks_of(lengths), Encoder.for_inference(tiny_encoder)
    assert next(encoder.parameters()).dtype == torch.float16
    with torch.inference_mode():
        found = (fused(encoder) if compiled else encoder)(chunks).cpu()
        expected = Encoder(tiny_encoder)(chunks)
    assert (found - expected).norm() / expected.norm() < 1e-2


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("held", [1024, 65_536], ids=["recomputed", "stored"])
def test_mixed_precision_gradients_agree_with_the_cpu(tiny_encoder, compiled, held, monkeypatch):
    monkeypatch.setattr(devices, "training_tokens", lambda *_: held)
    chunks, encoder = chunks_of(UNEVEN), Encoder(tiny_encoder, 0.1).cuda().train()
    found = gradient(
        fused(encoder) if compiled else encoder, chunks, devices.mixed_precision(encoder.device)
    )
    expected = gradient(Encoder(tiny_encoder, 0.1).train(), chunks, torch.float32)
    assert torch.cosine_similarity(found, expected, 0) > 0.99


@pytest.mark.gpu
def test_train_and_score_run_there(task_file, labelled_file, tmp_path, on_ray):
    assert connect().gpus
    trained = clinray.train(task_file("on-gpu", f"{{encoder: {ENCODER}}}"), labelled_file)
    assert trained.metrics["test_auroc"] > 0.85
    scored = clinray.score(f"on-gpu/{trained.version}", labelled_file, tmp_path)
    both = pd.read_parquet(scored.predictions).merge(
        pd.read_csv(labelled_file), left_on="example_id", right_on="note_id"
    )
    assert ((both["p_1"] > 0.5) == both["heart_failure"]).mean() > 0.85


def test_the_next_block_is_prepared_while_a_gpu_has_this_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    second_is_ready = threading.Event()

    def prepare(block):
        if block["n"][0].as_py() == 2:
            second_is_ready.set()
        return block

    def model(block):
        return block["n"][0].as_py(), second_is_ready.wait(10)

    blocks = [pa.table({"n": [n]}) for n in (1, 2, 3)]
    results = through_model(prepare, model, blocks, on_ray=False, is_network=True)
    assert list(results) == [(1, True), (2, True), (3, True)]
