import json
import signal
import time

import mlflow
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from synthetic import synthetic_notes

import clinray
from clinray import UserError
from clinray.records.outputs import claim
from clinray.registry.store import tracking_uri

ROUNDING = 5e-3 if torch.cuda.is_available() else 1e-5
pytestmark = pytest.mark.usefixtures("ngram")


def counts(result):
    names = ("scored", "skipped", "pending", "excluded", "rejected")
    return {name: getattr(result, name) for name in names if getattr(result, name)}


def by_id(result):
    return pd.read_parquet(result.predictions).set_index("example_id").sort_index()


def test_the_folder_is_as_documented(ngram, new_notes, save, tmp_path):
    new_notes.loc[0, "text"] = " "
    new_notes.loc[1, "text"] = new_notes.loc[2, "text"]
    result = clinray.score("words@champion", save(new_notes), tmp_path / "out")
    assert counts(result) == {"scored": len(new_notes) - 1, "rejected": 1} and not result.alarm

    rows = pd.read_parquet(tmp_path / "out/predictions")
    assert " ".join(rows) == (
        "example_id patient_id target prediction needs_review p_0 p_1 tokens_dropped input_hash "
        "model version scored_at"
    )
    assert rows["example_id"].tolist() == new_notes["note_id"][1:].tolist()
    assert rows["patient_id"].tolist() == new_notes["patient_id"][1:].tolist()
    assert set(rows["target"] + rows["model"] + rows["version"]) == {"heart_failurewords1"}
    assert 0 < result.needs_review == rows["needs_review"].sum()
    assert rows["needs_review"].equals(rows["p_1"].between(ngram.lower, ngram.upper))
    assert rows["prediction"].isna().equals(rows["needs_review"])
    assert (rows["prediction"] == "1").tolist() == (rows["p_1"] > ngram.upper).tolist()
    rejected = pd.read_parquet(tmp_path / "out/rejected")
    assert rejected[["example_id", "reason"]].values.tolist() == [["P12-00000-0", "empty note"]]
    part = next(result.predictions.iterdir())
    assert pq.read_schema(part).metadata[b"clinray_format_version"] == b"1"


def test_only_what_is_new_or_changed_is_scored(new_notes, save, tmp_path):
    def night(notes):
        return counts(clinray.score("words@champion", save(notes), tmp_path / "out"))

    first, amended = new_notes[:10], new_notes[:12].copy()
    amended.loc[0, "text"], amended.loc[11, "text"] = "Amended.", ""
    assert night(first) == {"scored": 10}
    parts = {part: part.read_bytes() for part in (tmp_path / "out/predictions").iterdir()}
    assert night(first) == {"skipped": 10}
    assert night(amended) == {"scored": 2, "skipped": 9, "rejected": 1}
    assert night(amended) == {"skipped": 11, "rejected": 1}
    assert night(first) == {"scored": 1, "skipped": 9}  # amended back, so its latest row is stale
    assert len(pd.read_parquet(tmp_path / "out/predictions")) == 13
    assert len(pd.read_parquet(tmp_path / "out/rejected")) == 1
    assert all(part.read_bytes() == content for part, content in parts.items())


def test_a_new_version_leaves_old_results_alone_unless_asked(new_notes, save, tmp_path):
    notes, n = save(new_notes), len(new_notes)
    newer = f"words/{clinray.thresholds('words/1', review=3).version}"
    clinray.score("words/1", notes, tmp_path / "out")
    assert counts(clinray.score(newer, notes, tmp_path / "out")) == {"skipped": n}
    assert counts(clinray.score(newer, notes, tmp_path / "out", rescore=True)) == {"scored": n}
    assert counts(clinray.score(newer, notes, tmp_path / "out", rescore=True)) == {"skipped": n}


def test_since_leaves_out_only_what_is_surely_older(new_notes, save, tmp_path):
    times = ["2024-03-30", "2024-03-31 08:00", "2024-03-31", "2024-03-31 13:00", None, "2150-01-01"]
    notes = save(new_notes[:6].assign(time=times))
    result = clinray.score("words/1", notes, tmp_path / "out", since="2024-03-31 12:00")
    assert counts(result) == {"scored": 4, "excluded": 2}
    assert by_id(result).index.tolist() == new_notes["note_id"][2:6].tolist()


def test_a_night_with_no_notes_is_no_error(new_notes, save, tmp_path):
    result = clinray.score("words/1", save(new_notes[:0]), tmp_path / "out")
    assert counts(result) == {} and by_id(result).empty and not result.alarm


def test_results_inside_the_source_folder_are_not_taken_for_notes(new_notes, save, tmp_path):
    save(new_notes)
    clinray.score("words/1", tmp_path, tmp_path / "out")
    assert counts(clinray.score("words/1", tmp_path, tmp_path / "out")) == {
        "skipped": len(new_notes)
    }


def test_many_rejects_raise_the_alarm_and_keep_the_results(cli, new_notes, save, tmp_path):
    new_notes.loc[:9, "text"] = "NULL"
    ran = cli("score", "words/1", "--data", save(new_notes), "--out", tmp_path / "out", "--json")
    assert (ran.code, ran.json["rejected"]) == (3, 10)
    assert "Alarm: 10 of" in ran.err
    assert len(pd.read_parquet(tmp_path / "out/predictions")) == len(new_notes) - 10


def test_a_folder_has_one_model_and_one_run_at_a_time(hierarchical, new_notes, save, tmp_path):
    notes, out = save(new_notes), tmp_path / "out"
    clinray.score("words/1", notes, out)
    with pytest.raises(UserError, match="model 'words', and this run has model 'deep'"):
        clinray.score("deep/1", notes, out)
    with claim(out, {}), pytest.raises(UserError, match="Another run is writing"):
        clinray.score("words/1", notes, out)
    (out / "clinray.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="newer clinray"):
        clinray.score("words/1", notes, out)


@pytest.mark.parametrize("name", ["words", "deep"])
def test_ray_this_process_and_mlflow_give_the_same_answers(
    name, hierarchical, new_notes, save, tmp_path, request, monkeypatch
):
    new_notes.loc[3, "text"] = None
    here = by_id(clinray.score(f"{name}@champion", save(new_notes), tmp_path / "here"))
    request.getfixturevalue("on_ray")
    monkeypatch.setattr("clinray.pipelines.inference.LARGEST_BLOCK", 2000)
    there = by_id(clinray.score(f"{name}@champion", save(new_notes[::-1]), tmp_path / "there"))

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    monkeypatch.syspath_prepend(tmp_path)  # so that MLflow's change to the path is undone
    served = mlflow.pyfunc.load_model(f"models:/{name}@champion").predict(new_notes)
    assert served["example_id"].tolist() == new_notes["note_id"].tolist()
    assert served.loc[3, ["rejected", "needs_review"]].tolist() == ["empty note", True]
    assert served.loc[3, ["prediction", "p_0", "p_1"]].isna().all()

    json.dumps(served.to_dict("records"), allow_nan=False)

    same = [column for column in here if column in served]
    for other in (there, served.drop(3).set_index("example_id").sort_index()):
        pd.testing.assert_frame_equal(
            other[same].astype(here[same].dtypes), here[same], atol=ROUNDING
        )


def test_a_killed_run_keeps_its_parts_and_the_next_completes_it(
    hierarchical, start, save, tmp_path, home, monkeypatch
):
    notes = synthetic_notes(1500, seed=13)
    notes["text"] = notes["text"] * 3
    command = ("score", "deep/1", "--data", save(notes), "--out", tmp_path / "out")
    # Publish every block, and make the blocks small.
    save(
        "import clinray.records.parts as o, clinray.pipelines.inference as i\n"
        "o.SECONDS_BETWEEN_PARTS, i.LARGEST_BLOCK = 0, 20_000",
        "site/sitecustomize.py",
    )
    doomed = start(*command, PYTHONPATH=str(tmp_path / "site"))
    while len(list(tmp_path.glob("out/predictions/*"))) < 2:
        assert doomed.poll() is None
        time.sleep(0.02)
    doomed.send_signal(signal.SIGKILL)
    doomed.wait()
    kept = len(pd.read_parquet(tmp_path / "out/predictions"))
    assert 0 < kept < len(notes)
    assert list(home.glob("work/run-*/"))

    result = clinray.score("deep/1", tmp_path / "notes.csv", tmp_path / "out")
    assert counts(result) == {"scored": len(notes) - kept, "skipped": kept}
    assert by_id(result).index.tolist() == sorted(notes["note_id"])
    assert not list(home.glob("work/run-*"))


def test_since_reads_dates_in_the_order_given(ngram, save, tmp_path):
    notes = save("note_id,time,text\na,01/02/2026,Seen.\nb,02/01/2026,Well.")
    options = {"since": "2026-01-15", "columns": {"dates": "day_first"}}
    scored = clinray.score("words/1", notes, tmp_path / "out", **options)
    assert pd.read_parquet(scored.predictions)["example_id"].tolist() == ["a"]
