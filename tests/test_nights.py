"""What a night costs, and when it wakes someone."""

import random
import shutil

import pandas as pd
import pytest
from mlflow import MlflowClient
from synthetic import synthetic_notes

import clinray
from clinray import UserError
from clinray.pipelines.demo import ENCODER
from clinray.records import notes as notes_reader
from clinray.records import parts
from clinray.registry.store import tracking_uri

COUNTS = ("scored", "skipped", "excluded", "rejected")


@pytest.fixture(autouse=True)
def settled_files(monkeypatch):
    monkeypatch.setattr("clinray.runtime.files.COARSEST_TICK", 0)


@pytest.fixture
def opened(monkeypatch):
    """The names of the tables of notes that get read."""
    names, read_table = [], notes_reader.read_table
    monkeypatch.setattr(
        notes_reader, "read_table", lambda f, w: names.append(f.name) or read_table(f, w)
    )
    return names


@pytest.fixture(scope="module")
def by_admission(task_file, labelled, tmp_path_factory):
    file = tmp_path_factory.mktemp("stays") / "notes.csv"
    labelled.assign(admission_id=labelled["note_id"]).to_csv(file, index=False)
    task = task_file("stays", f"{{encoder: {ENCODER}, epochs: 1}}")
    return clinray.train(task, file, set={"unit": "admission"})


def latest(folder):
    rows = pd.read_parquet(folder / "predictions").drop_duplicates("example_id", keep="last")
    return rows.set_index("example_id").sort_index()[["p_1", "input_hash"]]


def test_a_growing_folder_is_read_only_where_it_changed(ngram, new_notes, save, tmp_path, opened):
    def night():
        opened.clear()
        result = clinray.score("words/1", tmp_path / "in", tmp_path / "out")
        return result.scored, result.skipped, sorted(set(opened))

    save(new_notes[:10], "in/a.csv")
    save(new_notes[10:20], "in/b.csv")
    assert night() == (20, 0, ["a.csv", "b.csv"])
    assert night() == (0, 20, [])
    save(new_notes[20:25], "in/c.csv")
    assert night() == (5, 20, ["c.csv"])
    max((tmp_path / "out/predictions").iterdir()).unlink()  # the parts are the only record
    assert night() == (5, 20, ["c.csv"])
    (tmp_path / "out/.cache/ledger.parquet").write_text("damaged")
    assert night() == (0, 25, ["a.csv", "b.csv", "c.csv"])
    save(new_notes[:1], "in/d.csv")
    with pytest.raises(UserError, match=r"duplicate note_id, the same as in .*a\.csv"):
        night()


@pytest.mark.parametrize("model", ["words/1", "stays/1"])
def test_no_cache_changes_a_result(model, ngram, by_admission, save, tmp_path, monkeypatch):
    """Files come, change and go. One folder keeps its caches, and the other loses them."""
    monkeypatch.setattr(parts, "PARTS_BETWEEN_SUMMARIES", 2)
    chance, texts = random.Random(1), [*synthetic_notes(20, seed=41)["text"], ""]
    save("note_id,time,text\n", "in/empty.csv")
    for night in range(14):
        file, ids = f"in/{(number := chance.randrange(5))}.csv", range(chance.randrange(5))
        rows = [
            (f"{number}-{i}", chance.choice([*"abcdef", None]), f"2024-01-0{i + 1}", text)
            for i, text in zip(ids, chance.sample(texts, 5), strict=False)
        ]
        saved = save(pd.DataFrame(rows, columns=["note_id", "admission_id", "time", "text"]), file)
        if not rows:
            saved.unlink()
        since = "2024-01-03" if night in (5, 6) else None
        kept = clinray.score(model, tmp_path / "in", tmp_path / "kept", since=since)
        shutil.rmtree(tmp_path / "lost/.cache", ignore_errors=True)
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("CLINRAY_STORAGE", str(tmp_path / f"storage-{night}"))
            lost = clinray.score(model, tmp_path / "in", tmp_path / "lost", since=since)
        assert [getattr(kept, n) for n in COUNTS] == [getattr(lost, n) for n in COUNTS]
        pd.testing.assert_frame_equal(
            latest(tmp_path / "kept"), latest(tmp_path / "lost"), atol=1e-3
        )
    assert len(list((tmp_path / "kept/.cache").glob("predictions*"))) == 1


@pytest.mark.parametrize("ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_admission_with_one_new_note_encodes_only_that(
    by_admission, save, tmp_path, request, home, ray
):
    if ray:
        request.getfixturevalue("on_ray")
    notes = synthetic_notes(300, seed=42 + ray)[:330].drop(columns="patient_id")
    notes["admission_id"] = [f"{ray}{i % 30}" for i in range(330)]
    clinray.score("stays/1", save(notes[:300]), tmp_path / "out")
    night = clinray.score("stays/1", save(notes), tmp_path / "out")
    shutil.rmtree(home / "vectors")
    alone = clinray.score("stays/1", save(notes[300:], "new.csv"), tmp_path / "alone")
    for file in home.glob("vectors/*/*/*.arrow"):
        file.write_text("damaged")
    afresh = clinray.score("stays/1", save(notes), tmp_path / "afresh")
    assert night.scored == 30 and night.tokens_encoded == alone.tokens_encoded
    assert night.tokens_encoded < afresh.tokens_encoded / 5
    pd.testing.assert_frame_equal(latest(tmp_path / "out"), latest(tmp_path / "afresh"), atol=1e-3)


def test_old_vectors_go(by_admission, new_notes, save, tmp_path, home):
    clinray.score("stays/1", save(new_notes[:3]), tmp_path / "out")
    (today,) = home.glob("vectors/*/*")
    old = today.rename(today.with_name("2020-01-01"))
    assert clinray.score("stays/1", save(new_notes[:3]), tmp_path / "other").tokens_encoded
    assert not list(old.iterdir())


def test_a_night_is_a_run_in_mlflow(ngram, new_notes, save, tmp_path):
    result = clinray.score("words/1", save(new_notes), tmp_path / "out")
    run = MlflowClient(tracking_uri()).get_run(result.run_id)
    assert run.info.status == "FINISHED" and run.data.params == {"model": "words", "version": "1"}
    assert run.data.metrics["review_share"] == result.needs_review / len(new_notes)
    assert {"scored_a_second", "drift_notes", "drift_characters", "drift_scores"} < {
        *run.data.metrics
    }


def test_ordinary_nights_raise_no_alarm(ngram, save, tmp_path):
    nights = [synthetic_notes(random.Random(s).choice([15, 60, 600]), s) for s in range(100, 120)]
    alarms = [clinray.score("words/1", save(notes), tmp_path / "out").alarm for notes in nights]
    assert len(list(filter(None, alarms))) <= 1


CHANGES = {
    "the number of characters is": lambda t: t.str[:150],
    "their words are unlike": lambda t: t.str.replace("well|is|and", "visual acuity", regex=True),
    "the probability that heart_failure is 1": lambda t: "Admitted with heart failure. " + t,
}


@pytest.mark.parametrize("sign", CHANGES)
def test_a_changed_night_exits_3_with_one_paragraph(ngram, cli, save, tmp_path, sign):
    notes = synthetic_notes(80, seed=43)
    file = save(notes.assign(text=CHANGES[sign](notes["text"])))
    ran = cli("score", "words/1", "--data", file, "--out", tmp_path / "out", "--json")
    assert (ran.code, ran.json["scored"]) == (3, len(notes))
    assert sign in ran.err and ran.err.count("\n") == 1
    run = MlflowClient(tracking_uri()).get_run(ran.json["run_id"])
    assert run.data.metrics["alarm"] == 1 and sign in run.data.tags["mlflow.note.content"]


def test_a_long_history_hides_no_night_of_rejects(ngram, save, tmp_path):
    notes = synthetic_notes(200, seed=44)
    save(notes[10:], "in/old.csv")
    assert not clinray.score("words/1", tmp_path / "in", tmp_path / "out").alarm
    save(notes[:10].assign(text="NULL"), "in/new.csv")
    assert "10 of 10 inputs" in clinray.score("words/1", tmp_path / "in", tmp_path / "out").alarm
    assert not clinray.score("words/1", tmp_path / "in", tmp_path / "out").alarm


def test_a_night_that_fails_and_is_run_again_still_raises_its_alarms(
    ngram, save, tmp_path, monkeypatch
):
    notes = synthetic_notes(400, seed=45)
    save(notes[80:], "in/old.csv")
    clinray.score("words/1", tmp_path / "in", tmp_path / "out")
    save(notes[:80].assign(text=notes["text"].str[:100].mask(notes.index < 20, "")), "in/new.csv")
    with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
        failing.setattr("clinray.pipelines.monitoring.tell", lambda *_: 1 / 0)
        clinray.score("words/1", tmp_path / "in", tmp_path / "out")
    again = clinray.score("words/1", tmp_path / "in", tmp_path / "out")
    assert again.scored == 0 and "20 of 80" in again.alarm and "characters" in again.alarm
    assert not clinray.score("words/1", tmp_path / "in", tmp_path / "out").alarm
