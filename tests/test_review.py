"""The review loop."""

import csv
import io
import re
import stat

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import SIGNS, synthetic_notes

import clinray
from clinray import UserError
from clinray.cohorts.splits import SplitSettings, assign_splits
from clinray.records.sheets import sheet_bytes
from clinray.registry.heldout import HeldOut
from clinray.registry.patients import were_seen
from clinray.registry.versions import find_model
from clinray.runtime.files import locate


class Desk:
    """A night's notes, scored."""

    def __init__(self, folder, notes, model="words/1"):
        self.folder, self.scored, self.model = folder, folder / "scored", model
        self.night(notes)

    def night(self, notes):
        self.notes = notes
        notes.to_csv(self.folder / "night.csv", index=False)
        self.result = clinray.score(self.model, self.folder / "night.csv", self.scored)

    def export(self, name="queue.csv", **options):
        file = self.folder / name
        self.exported = clinray.review_export(
            self.scored, self.folder / "night.csv", file, **options
        )
        read = pd.read_csv if name.endswith("csv") else pd.read_excel
        return read(file, dtype={"example_id": str, "answer": str})

    def truth(self, queue):
        labels = self.notes.set_index("note_id")["heart_failure"].astype(str)
        return queue.assign(answer=queue["example_id"].map(labels))

    def take(self, content, name="answers.csv"):
        content = content if isinstance(content, bytes) else content.to_csv(index=False).encode()
        (self.folder / name).write_bytes(content)
        return clinray.review_import(self.scored, self.folder / name)

    def current(self):
        clinray.current(self.scored, self.folder / "now.parquet")
        return pd.read_parquet(self.folder / "now.parquet").set_index("example_id")


@pytest.fixture
def desk(ngram, tmp_path):
    return Desk(tmp_path, synthetic_notes(100, seed=31))


def test_the_queue_is_the_unsure_cases_most_valuable_first(desk):
    queue, scored = desk.export(audit=0), desk.current()
    assert set(queue["example_id"]) == set(scored.index[scored["needs_review"]])
    p = scored.loc[queue["example_id"], "p_1"].to_numpy()
    assert (np.diff(np.minimum(5 * p, 10 * (1 - p))) <= 1e-9).all()
    notes = desk.notes.set_index("note_id")["text"]
    assert queue["text"].tolist() == notes[queue["example_id"]].tolist()
    for passages, text in zip(queue["passages"], queue["text"], strict=True):
        assert all(
            re.sub("^(For|Against) yes: ", "", line) in text for line in passages.split("\n")
        )
    assert queue["passages"].str.contains("|".join([*SIGNS, "hernia"])).mean() > 0.7  # by luck, 0.4
    assert stat.S_IMODE(desk.exported.queue.stat().st_mode) == 0o600
    assert desk.export(audit=0, limit=3)["case"].equals(queue["case"][:3])
    assert desk.exported.beyond_limit == len(queue) - 3


def test_an_answered_case_comes_back_only_if_its_input_changes(desk):
    queue = desk.truth(desk.export(audit=0))
    result = desk.take(queue.assign(answer=queue["answer"].where(queue.index < 4)))
    assert (result.imported, result.unanswered) == (4, len(queue) - 4)
    assert desk.export(audit=0)["case"].tolist() == queue["case"][4:].tolist()
    first, now = queue["example_id"][0], desk.current()
    assert now.loc[first, ["prediction", "needs_review", "decided_by"]].tolist() == [
        queue["answer"][0],
        False,
        "person",
    ]
    corrected = str(1 - int(queue["answer"][0]))
    result = desk.take(queue[:4].assign(answer=[corrected, *queue["answer"][1:4]]))
    assert (result.imported, result.corrected, result.unchanged) == (1, 1, 3)
    queue[:4].to_csv(desk.folder / "queue.csv", index=False)  # as before the correction
    desk.export(audit=0)
    assert desk.current().loc[first, "prediction"] == corrected

    notes = desk.notes
    changed = notes["note_id"].isin([first, queue["example_id"][4]])
    desk.night(notes.assign(text=notes["text"].mask(changed, notes["text"] + " Qq.")))
    assert first in desk.export(audit=0)["example_id"].tolist()
    assert desk.take(queue[4:5]).outdated == 1
    assert desk.current()["decided_by"].eq("person").sum() == 3


def workbook(rows):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        pd.DataFrame({"Read me": ["Please answer each case"]}).to_excel(writer, sheet_name="About")
        rows.assign(answer="").to_excel(writer, sheet_name="As sent", index=False)
        for half in (0, 1):
            answered = rows[half::2].astype({"answer": int})
            answered.to_excel(writer, sheet_name=f"Half {half}", startrow=2, index=False)
    return content.getvalue()


SAVED = {
    "semicolons.csv": lambda q: q.assign(note="é").to_csv(sep=";", index=False).encode("cp1252"),
    "unicode.txt": lambda q: q.to_csv(sep="\t", index=False).encode("utf-16"),
    "words.csv": lambda q: q.assign(answer=q["answer"].map({"1": " Yes", "0": "FALSE "})),
    "decimals.csv": lambda q: q.assign(answer=q["answer"] + ",0"),
    "two columns.csv": lambda q: q[["case", "answer"]].rename(columns=str.upper)[::-1],
    "ids as numbers.csv": lambda q: q.assign(example_id="1.2E+11", patient_id="Mar-01"),
    "title and gaps.csv": lambda q: b"Done\r\n\r\n" + q.to_csv().encode() + b",,,\r\n",
    "pasted twice.csv": lambda q: pd.concat([q, q, q.assign(answer="")]),
    "sheets.xlsx": workbook,
}


@pytest.mark.parametrize("form", SAVED)
def test_answers_come_back_as_people_save_them(desk, form):
    queue = desk.truth(desk.export(audit=0))
    result = desk.take(SAVED[form](queue), form)
    assert (result.imported, result.unanswered) == (len(queue), 0)
    assert desk.current().loc[queue["example_id"], "prediction"].tolist() == list(queue["answer"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda q: q.assign(answer=["1", "zqtext", "0"]), "row 3: the answer is none of: no, yes"),
        (lambda q: q.assign(case=[*q["case"][:2], "k0"]), "row 4: this case is not in"),
        (lambda q: pd.concat([q.assign(answer="1"), q.assign(answer="0")]), "another answer in"),
        (lambda q: q.drop(columns="case"), "no column 'case'"),
    ],
)
def test_a_file_that_is_not_understood_imports_nothing(desk, spoil, message):
    with pytest.raises(UserError, match=message) as refusal:
        desk.take(spoil(desk.truth(desk.export())[:3]))
    assert "zqtext" not in str(refusal.value) and "person" not in set(desk.current()["decided_by"])


def test_an_export_writes_over_no_answers_and_no_other_file(desk):
    queue = desk.truth(desk.export())
    queue.to_csv(desk.folder / "queue.csv", index=False)
    with pytest.raises(UserError, match="answers that are not imported"):
        desk.export()
    with pytest.raises(UserError, match="answers that are not imported"):
        clinray.current(desk.scored, desk.folder / "queue.csv")
    for taken in ("night.csv", "scored/predictions/queue.csv"):
        with pytest.raises(UserError, match="Choose another --out"):
            desk.export(taken)
    for _ in range(2):
        assert clinray.current(desk.scored, desk.folder / "now.xlsx").rows == len(desk.notes)
    desk.take(queue)
    assert desk.export().empty and desk.export("queue.xlsx").empty


def test_cases_that_the_source_lacks_are_counted(desk):
    unsure = desk.result.needs_review
    desk.notes[:50].to_csv(desk.folder / "night.csv", index=False)
    queued = len(desk.export(audit=0))
    assert 0 < queued < unsure and desk.exported.not_in_source == unsure - queued


def test_the_audit_is_blind_and_estimates_the_live_accuracy(ngram, tmp_path):
    desk = Desk(tmp_path, synthetic_notes(1500, seed=32))
    queue = desk.truth(desk.export(audit=0.2, limit=400))
    audits = queue[queue["queued_as"] == "audit"]
    assert audits[["p_1", "passages"]].isna().all(axis=None)
    assert 100 < np.median(audits.index) < 300
    decided = desk.truth(desk.current().reset_index()).dropna(subset="prediction")
    (audit,) = desk.take(queue).audits.values()
    assert audit.cases == len(audits) > 100
    assert audit.low < (decided["answer"] == decided["prediction"]).mean() < audit.high
    assert audit.high - audit.low < 0.15

    # A bolder version decides what was unsure, and those answers count in its audit.
    desk.take(desk.truth(desk.export(audit=0.2)))
    bold = clinray.thresholds("words/1", review=100).version
    clinray.score(f"words/{bold}", desk.folder / "night.csv", desk.scored, rescore=True)
    drawn = desk.current().query("input_hash < '33333333'")
    audit = clinray.current(desk.scored, desk.folder / "now.parquet").audits[bold]
    assert audit.cases == pytest.approx(len(drawn), abs=2) and audit.accuracy < 0.95


HOSTILE = st.lists(
    st.sampled_from([*"=+-@;,\t\r\n\"' a\x01\U0001f600", "cmd|", "SUM("]), max_size=8
)


@given(st.lists(HOSTILE.map("".join), min_size=1, max_size=5))
def test_no_cell_is_a_formula_under_any_separator(texts):
    rows = pd.DataFrame({"id": "x", "=text": texts})
    saved = sheet_bytes(rows, locate("q.csv")).decode("utf-8-sig")
    for row in csv.reader(io.StringIO(saved, newline="")):
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    for separator in ";\t":
        cells = re.split(f"[{separator}\r\n]", saved)
        assert not any(re.match(r'"*(=|[-+@].*(SUM\(|\|))', cell) for cell in cells)
    sheet = openpyxl.load_workbook(io.BytesIO(sheet_bytes(rows, locate("q.xlsx")))).active
    assert {cell.data_type for row in sheet for cell in row if cell.value} == {"s"}


def test_a_note_too_long_for_a_cell_runs_on(ngram, tmp_path):
    text = "Short of breath; query heart failure. " + "Qq ww. " * 10_000 + "End."
    desk = Desk(tmp_path, pd.DataFrame({"note_id": ["007"], "text": [text]}))
    (row,) = desk.export("queue.xlsx", audit=1).itertuples()
    assert (row.example_id, row.text + row.text_2 + row.text_3) == ("007", text)


def test_answers_join_the_training_split_and_nothing_else(desk, task_file, labelled_file, ngram):
    with pytest.raises(UserError, match="has no answers"):
        clinray.train(task_file("taught"), labelled_file, reviewed=desk.scored)
    queue = desk.truth(desk.export(audit=0.5))
    desk.take(queue)
    (desk.folder / "night.csv").unlink()
    taught = clinray.train(task_file("taught"), labelled_file, reviewed=desk.scored)

    splits = assign_splits(queue.assign(patient=queue["patient_id"]), SplitSettings())
    bundles = [find_model(name, desk.folder).bundle for name in ("words/1", "taught/1")]
    before, after = (bundle.manifest.study.counts["heart_failure"] for bundle in bundles)
    added = queue["answer"][splits == "train"].value_counts()
    assert after == before | {"train": {k: n + added[k] for k, n in before["train"].items()}}
    assert taught.left_out["answer outside the training split"] == (splits != "train").sum() > 0
    assert were_seen(taught.run_id, queue["patient_id"]).equals(splits == "train")
    scores = [HeldOut.load(bundle.folder / "scores.parquet").raw["model"] for bundle in bundles]
    assert scores[0].shape == scores[1].shape and not np.allclose(*scores)
    with pytest.raises(UserError, match="built with another unit"):
        clinray.train(task_file("taught"), labelled_file, reviewed=desk.scored, set={"mask": ["a"]})


def test_a_patient_whom_the_table_holds_out_is_not_taught(desk, task_file, labelled, save):
    desk.take(desk.truth(desk.export(audit=1)))
    own = labelled.assign(split=np.where(labelled["patient_id"].str[-1] > "6", "test", "train"))
    table = save(pd.concat([own, desk.notes.assign(split="test", heart_failure=None)]), "all.csv")
    taught = clinray.train(task_file("apart"), table, reviewed=desk.scored)
    assert taught.left_out["answer outside the training split"] == len(desk.notes)


@pytest.mark.slow
def test_one_label_of_several_can_be_answered_and_taught(hospitals, tmp_path):
    changes = {"model.kind": "ngram", "name": "some", "mask": ["mood"]}
    first = clinray.train("depression-vs-anxiety", hospitals["mimic4"], set=changes)
    night = clinray.synth(tmp_path / "h", patients=1300, seed=9).folder
    clinray.score(f"{first.name}/1", night, tmp_path / "out")
    clinray.review_export(tmp_path / "out", night, tmp_path / "q.csv", limit=300)
    queue = pd.read_csv(tmp_path / "q.csv", dtype=str)
    assert queue["events"].notna().any()
    assert queue["text"].str.contains("Low in mood").any()
    queue.assign(answer="yes").to_csv(tmp_path / "q.csv", index=False)
    clinray.review_import(tmp_path / "out", tmp_path / "q.csv")
    second = clinray.train(
        "depression-vs-anxiety", hospitals["mimic4"], reviewed=tmp_path / "out", set=changes
    )
    assert find_model(f"{first.name}/2", tmp_path).bundle.manifest.study.reviewed > 100
    assert second.metrics["test_auroc"] > 0.6


def test_current_marks_a_result_whose_note_was_rejected_later(desk):
    emptied = desk.notes.assign(text=desk.notes["text"].mask(desk.notes.index == 0, ""))
    desk.night(pd.concat([emptied, emptied[:1].assign(note_id="never written")]))
    marked = desk.current()["later_rejected"].dropna().to_dict()
    assert marked == {emptied["note_id"][0]: "empty note"}
    result = clinray.current(desk.scored, desk.folder / "now.csv")
    assert (result.later_rejected, result.never_scored) == (1, 1)
    desk.night(emptied.assign(text=emptied["text"].replace("", "Written again.")))
    assert desk.current()["later_rejected"].isna().all()
