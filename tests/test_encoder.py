import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from clinray import UserError
from clinray.encoder import devices
from clinray.encoder.bert import PackedBert, from_transformers
from clinray.encoder.chunks import Chunker
from clinray.encoder.dropout import mask_rows, mask_table
from clinray.encoder.hub import find_encoder
from clinray.encoder.network import Encoder
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import EncoderSettings
from clinray.pipelines.demo import ENCODER
from clinray.records.lists import within_budget

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "No acute distress.",
    "Chest pain radiating to the LEFT arm. " * 70,
    "BP 120/80",
    "HR 88/min",
]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
OTHERS = {
    "roberta": {**SMALL, "intermediate_size": 48, "max_position_embeddings": 130},
    "distilbert": {**SMALL, "hidden_dim": 48},
    "mpnet": {**SMALL, "intermediate_size": 48, "max_position_embeddings": 130},
    "modernbert": {**SMALL, "intermediate_size": 48, "pad_token_id": 0},
    "deberta-v2": {**SMALL, "intermediate_size": 48},
    "t5": {**SMALL, "d_ff": 48, "d_kv": 16},
}


def load(name, folder, **settings):
    import_encoder(EncoderSettings(encoder=str(name), **settings), folder / "encoder")
    return Chunker.load(folder / "encoder"), Encoder(folder / "encoder")


def reference(model, chunks, pooling="cls"):
    """transformers, one chunk at a time."""
    states = [model(input_ids=torch.tensor([ids]))[0][0] for ids in chunks.to_pylist()]
    return torch.stack([rows[0] if pooling == "cls" else rows.mean(0) for rows in states])


def gradients(model, outputs):
    direction = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    (outputs * direction).mean().backward()
    return {n: p.grad.to_dense() for n, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize(
    ("name", "pooling"), [(MINILM, "cls"), (ENCODER, "cls"), (ENCODER, "mean")]
)
def test_outputs_and_gradients_agree_with_transformers(tmp_path, name, pooling):
    chunker, encoder = load(name, tmp_path, pooling=pooling)
    chunks = chunker(TEXTS).flatten()
    model = transformers.AutoModel.from_pretrained(find_encoder(name)).eval()
    expected = reference(model, chunks, pooling)
    assert isinstance(encoder.body, PackedBert)
    with torch.inference_mode():
        torch.testing.assert_close(encoder(chunks), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder(chunks), expected, atol=1e-4, rtol=0)

    ours = gradients(encoder.body, encoder(chunks))
    theirs = from_transformers(gradients(model, expected))
    assert ours.keys() == theirs.keys()
    for key, gradient in theirs.items():
        assert (ours[key] - gradient).abs().max() <= 1e-4 * gradient.abs().max(), key


@pytest.mark.parametrize("kind", OTHERS)
def test_other_architectures_agree_with_transformers(tmp_path, kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(find_encoder(ENCODER))
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **OTHERS[kind])
    torch.manual_seed(0)
    whole = transformers.AutoModel.from_config(config).eval()
    whole.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    chunker, encoder = load(tmp_path / "model", tmp_path)
    chunks = chunker(TEXTS).flatten()
    assert isinstance(encoder.body, PackedBert) == (kind in ("roberta", "distilbert"))
    expected = reference(whole.encoder if kind == "t5" else whole, chunks)
    torch.testing.assert_close(encoder(chunks), expected, atol=1e-4, rtol=0)
    assert any(g.abs().max() > 0 for g in gradients(encoder, encoder(chunks)).values())


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(find_encoder(ENCODER), tmp_path / "model")


def test_a_cased_model_with_no_tokenizer_config_is_not_lower_cased(copied, tmp_path):
    """Bio_ClinicalBERT's form: a cased vocabulary, old-style weights, and nothing else."""
    from huggingface_hub import hf_hub_download

    shutil.copyfile(
        hf_hub_download("google-bert/bert-base-cased", "vocab.txt"), copied / "vocab.txt"
    )
    torch.save(load_file(copied / "model.safetensors"), copied / "pytorch_model.bin")
    (copied / "model.safetensors").unlink()
    assert transformers.AutoTokenizer.from_pretrained(copied).tokenize("ALS") == ["al", "##s"]
    chunker, _ = load(copied, tmp_path)
    words = (copied / "vocab.txt").read_text().split("\n")
    chunk = chunker(["The café"]).to_pylist()[0][0]
    assert [words[i] for i in chunk] == ["[CLS]", "The", "café", "[SEP]"]
    assert chunker.chunk_tokens == 512


def test_an_uncased_model_with_no_tokenizer_config_is_lower_cased(tiny_encoder):
    assert not (find_encoder(ENCODER) / "tokenizer_config.json").exists()
    upper, lower = Chunker.load(tiny_encoder)(["Chest PAIN", "chest pain"]).to_pylist()
    assert upper == lower


def test_an_incomplete_model_is_refused(copied, tmp_path):
    weights = load_file(copied / "model.safetensors")
    kept = {name: tensor.clone() for name, tensor in weights.items() if "layer.1." not in name}
    save_file(kept, copied / "model.safetensors")
    with pytest.raises(UserError, match=r"weights lack encoder\.layer\.1"):
        load(copied, tmp_path)
    (copied / "vocab.txt").unlink()
    with pytest.raises(UserError, match="no vocabulary"):
        load(copied, tmp_path)


def test_chunks_cannot_exceed_the_models_limit(tmp_path):
    with pytest.raises(UserError, match="at most 512 tokens"):
        load(ENCODER, tmp_path, chunk_tokens=513)


def test_a_tokenizer_that_ships_truncating_keeps_the_whole_note(tmp_path):
    assert json.loads((find_encoder(MINILM) / "tokenizer.json").read_text())["truncation"]
    chunker, _ = load(MINILM, tmp_path)
    assert [len(chunk) for chunk in chunker(["pain " * 1021]).to_pylist()[0]] == [512, 512, 3]


@given(st.lists(st.text() | st.text("ab [SEP]", max_size=200), max_size=6), st.integers(3, 20))
def test_chunks_hold_every_token_once_and_in_order(tiny_encoder, texts, size):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tiny_encoder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    notes = Chunker(tiny_encoder, size, (101,), (102,), "")(texts).to_pylist()
    for text, chunks in zip(texts, notes, strict=True):
        assert all((c[0], c[-1]) == (101, 102) and 102 not in c[:-1] for c in chunks)
        assert all(len(chunk) == size for chunk in chunks[:-1]) and len(chunks[-1]) <= size
        whole = tokenizer.encode(text, add_special_tokens=False).ids
        assert [token for chunk in chunks for token in chunk[1:-1]] == whole


@given(st.lists(st.integers(0, 30), max_size=30), st.integers(1, 40))
def test_groups_fit_the_budget_and_are_as_full_as_order_allows(sizes, budget):
    sizes = np.array(sizes, int)
    groups = within_budget(sizes, budget)
    assert [i for group in groups for i in group] == list(range(len(sizes)))
    assert all(len(group) == 1 or sizes[group].sum() <= budget for group in groups)
    assert all(sizes[group].sum() + sizes[group[-1] + 1] > budget for group in groups[:-1])


def random_chunks(lengths):
    random = np.random.default_rng(0)
    return pa.array([random.integers(1000, 9000, n) for n in lengths], pa.large_list(pa.int32()))


@pytest.mark.parametrize("training", [False, True])
@given(lengths=st.lists(st.sampled_from([2, 3, 17, 40, 300, 512]), min_size=1, max_size=10))
def test_a_chunks_vector_does_not_depend_on_its_company(tiny_encoder, training, lengths):
    encoder, chunks = Encoder(tiny_encoder, dropout=0.1).train(training), random_chunks(lengths)
    with torch.no_grad():
        alone = torch.cat([encoder(chunks[i : i + 1]) for i in range(len(chunks))])
        torch.testing.assert_close(encoder(chunks), alone, atol=1e-4, rtol=0)


def test_dropout_drops_its_share_and_differs_from_step_to_step():
    table = mask_table(64, 0.1, torch.float32, torch.device("cpu"))
    ids, lengths = np.full(4000, 7), np.array([1000, 3000])
    first, second = (table[mask_rows(ids, lengths, seed)] for seed in (1, 2))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean(0).numpy() == pytest.approx(0.1, abs=0.03)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)


def held_for_backward(encoder, chunks):
    held = []

    def count(tensor):
        held.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        outputs = encoder(chunks)
    encoder.zero_grad()
    return sum(held), gradients(encoder, outputs)


def test_a_long_note_has_the_same_gradient_and_holds_no_activations(tiny_encoder, monkeypatch):
    encoder, chunks = Encoder(tiny_encoder, dropout=0.1).train(), random_chunks([512] * 12)
    stored, expected = held_for_backward(encoder, chunks)
    monkeypatch.setattr(devices, "training_tokens", lambda *_: 1024)
    recomputed, found = held_for_backward(encoder, chunks)
    assert recomputed < stored / 1000
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_bfloat16_on_a_cpu_stays_close(tiny_encoder):
    encoder, chunks = Encoder(tiny_encoder), random_chunks([64, 64, 30, 5])
    with devices.autocast(encoder.device, torch.bfloat16):
        mixed = encoder(chunks)
    assert torch.cosine_similarity(mixed, encoder(chunks)).min() > 0.999
