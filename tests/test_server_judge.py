"""The judge on a server: against a mock that misbehaves, and against llama.cpp."""

import json
import os
import subprocess
import threading
import time
from collections import Counter

import pandas as pd
import pytest
import requests
from mock_judge import by_last_word, mock_judge
from servers import free_ports, program

import clinray
from clinray import UserError
from clinray.concepts.settings import JudgeSettings
from clinray.pipelines.demo import ENCODER

LIST = "concept\nThe patient has fever.\nThe patient has cough.\n"
QUICK = {"retrieval.encoder": ENCODER, "retrieval.rule": "none"}
TEXTS = [f"Seen on day {n}.\r\nHas a {'fever' if n % 2 else 'cough'} today." for n in range(10)]


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setenv("CLINRAY_STORAGE", str(tmp_path / "storage"))
    with mock_judge() as server:
        yield server


@pytest.fixture
def annotate(judge, save, tmp_path):
    files = save(LIST, "list.csv"), save(pd.DataFrame({"note_id": range(10), "text": TEXTS}))

    def run(out="out", only_estimate=False, **changes):
        given = QUICK | judge.settings | {f"judge.{key}": x for key, x in changes.items()}
        return clinray.concepts_annotate(
            *files, tmp_path / out, set=given, only_estimate=only_estimate
        )

    run.files = files
    return run


def assert_right(folder):
    rows = pd.read_parquet(folder)
    assert len(rows) == 20 and not rows.duplicated(["note_id", "concept"]).any()
    for row in rows.itertuples():
        text, word = TEXTS[int(row.note_id)], row.concept[-6:-1]
        assert row.answer == ("yes" if word in text else "no")
        quotes = [text[quote["start"] : quote["end"]] for quote in row.quotes]
        assert quotes == [f"Has a {word} today."] * (word in text)


def test_it_estimates_first_and_pays_for_nothing_twice(judge, annotate, tmp_path):
    assert annotate(only_estimate=True).estimate.calls == 20 and not judge.asked
    assert not (tmp_path / "out").exists()
    judge.reply = lambda asked: time.sleep(0.02) or by_last_word(asked)
    assert_right(annotate(concurrency=3).annotations)
    assert (len(judge.asked), judge.busiest) == (20, 3)
    again = annotate("elsewhere")
    assert_right(again.annotations)
    assert (again.estimate.calls, len(judge.asked)) == (0, 20)
    assert not any("today" in file.read_text() for file in tmp_path.glob("storage/**/*.json"))


def test_rate_limits_are_waited_out(judge, annotate):
    tries = Counter()

    def limited(asked):
        tries[str(asked)] += 1
        return 429 if tries[str(asked)] < 3 else by_last_word(asked)

    judge.reply = limited
    assert_right(annotate().annotations)


@pytest.mark.parametrize(
    "fault",
    [500, 429, 400, 307, "not JSON", {"finding": "maybe", "quote": ""}, b"{}", b"<html>", None],
    ids=str,
)
def test_a_failed_call_is_never_a_no(judge, annotate, fault):
    def failing(asked):
        if "Seen on day 3." not in asked["passages"] or "fever" not in asked["statement"]:
            return by_last_word(asked)
        return fault or time.sleep(1.5)

    judge.reply = failing
    first = annotate(retries=0, timeout=1)
    assert (first.annotated, first.failed, len(judge.asked)) == (9, 1, 20) and first.alarm
    assert "3" not in set(pd.read_parquet(first.annotations)["note_id"])
    judge.reply = by_last_word
    assert_right(annotate().annotations)
    assert len(judge.asked) == 21


def test_an_invented_quote_is_dropped(judge, annotate):
    judge.reply = lambda _: {"finding": "stated", "quote": "Burning hot."}
    rows = pd.read_parquet(annotate().annotations)
    assert set(rows["answer"]) == {"yes"} and not rows["quotes"].map(len).any()


def test_a_kill_loses_no_answer(judge, annotate, start, tmp_path):
    halfway, released = threading.Event(), threading.Event()

    def stalling(asked):
        if len(judge.asked) > 12:
            halfway.set()
            released.wait(60)
        return by_last_word(asked)

    judge.reply = stalling
    given = QUICK | judge.settings | {"judge.concurrency": 1}
    changes = [word for key, value in given.items() for word in ("--set", f"{key}={value}")]
    concepts, notes = annotate.files
    process = start(
        "concepts", "annotate", concepts, "--data", notes, "--out", tmp_path / "out", *changes
    )
    assert halfway.wait(60)
    process.kill()
    process.wait()
    released.set()
    assert_right(annotate().annotations)
    assert len(judge.asked) == 21  # only the call in flight was made again


def test_a_refusal_or_no_server_stops_the_run(judge, annotate):
    judge.reply = lambda _: 401
    with pytest.raises(UserError, match="CLINRAY_JUDGE_KEY"):
        annotate()
    with pytest.raises(UserError, match="Cannot reach"):
        annotate("other", url=f"http://127.0.0.1:{free_ports(1)[0]}/v1", retries=0)


def test_a_proxy_sees_no_note(judge, annotate, monkeypatch):
    with mock_judge() as proxy:
        for name in ("HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "")
        assert_right(annotate().annotations)
    assert not proxy.asked


@pytest.mark.parametrize(
    "url",
    ["http://llm.example/v1", "http://127.0.0.1.example/v1", "http://localhost@llm.example", "llm"],
)
def test_another_host_must_be_named(url):
    with pytest.raises(UserError, match=r"allow_hosts|login|is like"):
        JudgeSettings.parse({"url": url, "model": "m"}, "task")
    named = {"url": "https://LLM.example/v1", "model": "m", "allow_hosts": "llm.example"}
    assert JudgeSettings.parse(named, "task").url


def test_asking_outright(judge, labelled, task_file, save, tmp_path):
    sick = labelled["heart_failure"].astype(bool)
    notes = save(labelled.assign(text=labelled["text"] + sick.map({True: " XX", False: ""})))
    judge.reply = lambda asked: {"answer": "yes" if asked["notes"].endswith("XX") else "no"}
    model = json.dumps({"kind": "ask", "judge": {"url": judge.url, "model": "mock"}})
    assert clinray.train(task_file("asked", model), notes).metrics["test_auroc"] == 1
    assert judge.asked[0]["question"] == "Does the patient have heart failure?"

    new = save("note_id,text\na,One XX\nb,Two\n", "new.csv")
    judge.reply = lambda asked: "?" if asked["notes"] == "Two" else {"answer": "yes"}
    night = clinray.score("asked/1", new, tmp_path / "scored")
    assert (night.scored, night.pending) == (1, 1) and "unanswered" in night.alarm
    judge.reply = lambda _: {"answer": "no"}
    night = clinray.score("asked/1", new, tmp_path / "scored")
    assert (night.scored, night.skipped, night.pending) == (1, 1, 0)

    judge.reply = lambda _: "?"
    with pytest.raises(UserError, match="unanswered"):
        clinray.explain("asked/1", save("note_id,text\nc,Three. Four.", "more.csv"), "c")


def test_a_language_model_extracts(judge, save, tmp_path):
    found = ["The patient exhibits tremors.", "The patient exhibits tremor.", "The patient falls."]
    judge.reply = lambda _: {"statements": [{"statement": s, "definition": "=1"} for s in found]}
    result = clinray.concepts_extract(
        save("They shake.", "a.txt"), tmp_path / "a.csv", set=judge.settings
    )
    assert pd.read_csv(result.file)["concept"].tolist() == found[::2]
    assert "'=1" in result.file.read_text()


@pytest.mark.skipif("GGUF" not in os.environ, reason="needs GGUF, the file of a small chat model")
def test_against_llama_cpp(annotate):
    port = free_ports(1)[0]
    command = [
        program("llama-server"),
        "-m",
        os.environ["GGUF"],
        "--host",
        "127.0.0.1",
        "--offline",
    ]
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            waiting = requests.Session()
            patient = requests.adapters.Retry(20, backoff_factor=0.1, status_forcelist=[503])
            waiting.mount("http://", requests.adapters.HTTPAdapter(max_retries=patient))
            waiting.get(f"http://127.0.0.1:{port}/health")
            result = annotate(url=f"http://127.0.0.1:{port}/v1", concurrency=2)
        finally:
            server.terminate()
    assert (result.annotated, result.failed) == (10, 0)
    assert len(pd.read_parquet(result.annotations)) == 20
