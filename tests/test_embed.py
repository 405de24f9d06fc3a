import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import clinray
from clinray import UserError
from clinray.encoder.hub import find_encoder
from clinray.pipelines.demo import ENCODER

ROUNDING = 2e-2 if torch.cuda.is_available() else 1e-4


def vectors(result):
    return pd.read_parquet(result.embeddings).set_index("note_id")["embedding"]


def mean_of_cls_vectors(texts):
    tokenizer = AutoTokenizer.from_pretrained(find_encoder(ENCODER))
    model = AutoModel.from_pretrained(find_encoder(ENCODER))
    for ids in tokenizer(list(texts), add_special_tokens=False)["input_ids"]:
        chunks = [[101, *ids[start : start + 510], 102] for start in range(0, len(ids), 510)]
        yield np.mean([model(torch.tensor([c]))[0][0, 0].detach().numpy() for c in chunks], axis=0)


@pytest.mark.parametrize("where", ["here", "on_ray"])
def test_a_note_is_the_mean_of_its_chunks(new_notes, save, tmp_path, where, request, monkeypatch):
    if where == "on_ray":
        request.getfixturevalue("on_ray")
    monkeypatch.setattr("clinray.pipelines.inference.LARGEST_BLOCK", 3000)
    new_notes.loc[0, "text"] *= 30
    result = clinray.embed(save(new_notes), tmp_path / "out", encoder=ENCODER)
    found = np.stack(vectors(result)[new_notes["note_id"]])
    assert found == pytest.approx(
        np.stack(list(mean_of_cls_vectors(new_notes["text"]))), abs=ROUNDING
    )


def test_a_second_run_keeps_one_current_row_a_note(new_notes, save, tmp_path):
    before = vectors(clinray.embed(save(new_notes[:6]), tmp_path / "out", encoder=ENCODER))
    new_notes.loc[1, "text"], new_notes.loc[2, "text"] = "Amended.", ""
    result = clinray.embed(save(new_notes[1:8]), tmp_path / "out", encoder=ENCODER)
    assert (result.embedded, result.skipped, result.rejected) == (3, 3, 1)
    after, ids = vectors(result), new_notes["note_id"]
    assert sorted(after.index) == ids[:8].drop(2).tolist()
    assert np.array_equal(after[ids[0]], before[ids[0]])
    assert after[ids[1]] == pytest.approx(next(mean_of_cls_vectors(["Amended."])), abs=ROUNDING)
    with pytest.raises(UserError, match="pooling 'cls', and this run has pooling 'mean'"):
        clinray.embed(save(new_notes), tmp_path / "out", encoder=ENCODER, pooling="mean")


def test_reduced_precision_is_near_full(new_notes, save, tmp_path, monkeypatch):
    monkeypatch.setattr("clinray.models.embedding.reducing_pays", lambda: True)
    full, reduced = (
        np.stack(
            pd.read_parquet(
                clinray.embed(
                    save(new_notes), tmp_path / p, encoder=ENCODER, precision=p
                ).embeddings
            )["embedding"]
        )
        for p in ("full", "reduced")
    )
    assert 1e-4 < np.linalg.norm(full - reduced) / np.linalg.norm(full) < 3e-2
