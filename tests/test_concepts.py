"""The local judge, and the model over it. The texts are invented, their answers model-labelled."""

import random
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mock_judge import mock_judge
from scipy.special import softmax
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import clinray
from clinray import UserError
from clinray.concepts.annotator import Annotator
from clinray.concepts.assertion import assertion_at, premises_of
from clinray.concepts.entailment import load_classifier, logits_of, tokenized
from clinray.concepts.extraction import by_rules
from clinray.concepts.lists import Concept, read_concepts, starter_lists
from clinray.concepts.mentions import Index, mentions
from clinray.concepts.sentences import LONGEST, sentences_of
from clinray.concepts.settings import LOCAL_JUDGE, JudgingSettings
from clinray.encoder.hub import find_encoder
from clinray.models import weighing
from clinray.models.settings import ConceptSettings
from clinray.pipelines.demo import ENCODER
from clinray.registry.store import tracking_uri

PAIRS = Path(__file__).with_name("data") / "concept_pairs.csv"
LIST = """\
Concept;Definition;Wordings
The patient exhibits jaundice.;The skin or the eyes are yellow.;icter*
The patient exhibits ascites.;;
The patient exhibits memory loss.;Forgets things.;
"""


def test_the_default_judge_on_paraphrases_hedges_and_relatives(tmp_path, cli):
    ran = cli("concepts", "evaluate", PAIRS, "--out", tmp_path / "judged.csv", "--json")
    rows = pd.read_csv(tmp_path / "judged.csv")
    assert list(rows) == ["kind", "answer", "concept", "text", "predicted"]
    right = (rows["answer"] == rows["predicted"]).groupby(rows["kind"]).mean()
    assert (right >= 0.8).all() and (right[["denied", "stated", "relative"]] == 1).all(), right
    assert ran.json["balanced_accuracy"] > 0.85 and 0 < ran.json["threshold"] < 0.5


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Denies chills, sweats or fever.", "denied"),
        ("Fever: no", "denied"),
        ("Fever, now resolved.", "denied"),
        ("Complications: none Findings: 1) fever", "stated"),
        ("No rash; fever.", "stated"),
        ("Not eating because of fever.", "stated"),
        ("No improvement in her fever.", "stated"),
        ("Fever is not excluded.", "suggested"),
        ("Rule out fever.", "suggested"),
        ("Call if any of the following are noted: pain, fever.", "hypothetical"),
        ("Her twin sister had fever.", "said of a relative"),
        ("Her sister noticed a fever.", "stated"),
        ("Fever with negative cultures.", "stated"),
        ("Fever is present and cultures are negative.", "stated"),
        ("Fever has not resolved.", "stated"),
        ("Fever: no source yet.", "stated"),
        ("Fever (-)", "denied"),
        ("Any fever? No.", "denied"),
        ("Fever was never seen.", "denied"),
        ("Family history is positive for fever.", "said of a relative"),
        ("Her mother is 80 and has fever.", "said of a relative"),
        ("He says his mother had fever.", "said of a relative"),
        ("Mother reportedly had fever.", "said of a relative"),
        ("Her mother died, and she has fever.", "stated"),
        ("He is not complaining of fever.", "denied"),
        ("Rigors, likely due to fever.", "suggested"),
        ("No weight change, fever, or chills.", "denied"),
        ("Soft, not tender, warm with fever.", "stated"),
        ("No distress, fever present.", "stated"),
        ("Admitted in May with fever.", "stated"),
    ],
)
def test_assertions(text, reason):
    (span,) = mentions(text, Concept(statement="fever"))
    assert assertion_at(text, *span) == reason


def test_sentences_run_over_wrapped_lines_and_know_their_section():
    note = (
        "Seen by Dr. Wu. NO EVIDENCE OF\nINVASION.\nFAMILY HISTORY:, Stroke.,Mother: gout.\n"
        "Plan: take 2.5 mg b.i.d. with\nfood."
    )
    assert [(note[s.start : s.end], s.family) for s in sentences_of(note)] == [
        ("Seen by Dr. Wu.", False),
        ("NO EVIDENCE OF\nINVASION.", False),
        ("FAMILY HISTORY:, Stroke.", True),
        ("Mother: gout.", True),
        ("Plan: take 2.5 mg b.i.d. with\nfood.", False),
    ]


@pytest.mark.parametrize(
    ("note", "last", "family"),
    [
        ("FAMILY HISTORY: None.\nEXAMINATION\nHas gout.", "Has gout.", False),
        ("Family history: none. The patient has gout.", "The patient has gout.", False),
        ("Family/Social History: drinks.", "Family/Social History: drinks.", False),
        ("FAMILY HISTORY:\n\nAunt: gout.\nDiabetes.", "Diabetes.", True),
        ("FAMILY HISTORY\nGout.", "Gout.", True),
        ("Well. No H. pylori or gout.", "No H. pylori or gout.", False),
        ("No fever at 9 a.m. Has gout.", "Has gout.", False),
        ("Denies\nCOPD.", "Denies\nCOPD.", False),
        ("Invasion:\r\n\r\nNot identified", "Invasion:\r\n\r\nNot identified", False),
        ("Any falls? No.", "Any falls? No.", False),
    ],
)
def test_the_last_sentence(note, last, family):
    start, end, found = sentences_of(note)[-1]
    assert (note[start:end], found) == (last, family)


def test_near_misses_are_no_mentions():
    assert not any(mentions("Non-invasive carcinoma", Concept(statement="invasive carcinoma")))
    assert not any(mentions("Uses a walking aid", Concept(statement="AIDS")))


def test_leaving_out_far_distances_changes_no_logit():
    tokenizer, model = load_classifier(find_encoder(LOCAL_JUDGE), "judge")
    pairs = [("She is yellow. " * n, "There is jaundice.") for n in (1, 40, 80)]
    encoded = tokenized(tokenizer, pairs)
    with torch.no_grad():
        for n, pair in enumerate(pairs):
            expected = model(**tokenizer(*pair, return_tensors="pt")).logits[:, [1, 2, 0]]
            found = logits_of(tokenizer, model, encoded, np.array([n]))
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


WORDS = [*" \n.,:;?()", " no ", " may be ", " mother ", " fever", " Icteric", " but ", "x" * 400]


@given(st.lists(st.sampled_from(WORDS)))
def test_any_text_is_read_whole_and_the_index_misses_nothing(pieces):
    note, concepts = (
        "".join(pieces),
        [Concept(statement="fever"), Concept(statement="z", wordings=["icter*"])],
    )
    texts = [note[s.start : s.end] for s in sentences_of(note)]
    assert sum(text.count("fever") for text in texts) == note.count("fever")
    for text in texts:
        assert len(text) <= LONGEST + 1 and all(premises_of(text).values())
        assert sorted(Index(concepts)(text)) == [
            n for n in (0, 1) if any(mentions(text, concepts[n]))
        ]


@pytest.mark.parametrize("name", starter_lists())
def test_a_starter_list_says_that_it_is_not_reviewed(name, tmp_path):
    assert "not clinically reviewed" in starter_lists()[name].read_text().splitlines()[0]
    copy = clinray.concepts_extract(name, tmp_path / "copy.xlsx").file
    assert read_concepts(str(copy)) == read_concepts(name)


def test_faults_in_a_list_name_their_row(save):
    with pytest.raises(UserError, match=r"row 3: the same concept as in .*row 2"):
        read_concepts(str(save("concept\nHas fever.\nhas  fever\n")))
    with pytest.raises(UserError, match="Did you mean 'dementia'"):
        read_concepts("dementa")


def test_extracting_by_rules(save, tmp_path):
    text = """# Cirrhosis
The liver has many tasks that are vital. Early signs include fatigue, weight loss and
pruritus (itching of the skin). Patients may later develop jaundice or weight gain.

- **Asterixis**: a flapping tremor of the outstretched hands.
- Loss of weight
"""
    result = clinray.concepts_extract(save(text, "book.md"), tmp_path / "list.csv")
    concepts = {c.finding: c for c in read_concepts(str(result.file))}
    assert list(concepts) == [
        "fatigue",
        "weight loss",
        "pruritus",
        "jaundice",
        "weight gain",
        "asterixis",
    ]
    assert concepts["weight loss"].wordings == ("loss of weight",)
    assert concepts["pruritus"].definition == "itching of the skin"
    with pytest.raises(UserError, match="may have been edited"):
        clinray.concepts_extract(tmp_path / "book.md", result.file)
    found = by_rules("It causes loss of appetite or weight.")
    assert [concept.finding for concept in found] == ["loss of appetite", "loss of weight"]
    assert not list(by_rules("Nothing is listed here."))


def test_annotating_quotes_the_note_and_resumes(save, tmp_path):
    texts = [
        " Seen today.\r\nShe keeps forgetting names.\r\nSclerae icteric. No ascites.",
        "FAMILY HISTORY: Jaundice.\nPLAN: Tap for possible ascites.",
        " ",
    ]
    notes, concepts = pd.DataFrame({"note_id": list("abc"), "text": texts}), save(LIST, "list.csv")
    result = clinray.concepts_annotate(concepts, save(notes), tmp_path / "out")
    rows = pd.read_parquet(result.annotations).sort_values("note_id", kind="stable")
    quotes = [
        [texts["ab".index(row.note_id)][q["start"] : q["end"]] for q in row.quotes]
        for row in rows.itertuples()
    ]
    assert list(zip(rows["answer"], rows["reason"], quotes, strict=True)) == [
        ("yes", "stated", ["Sclerae icteric."]),
        ("no", "denied", ["No ascites."]),
        ("yes", "stated", ["She keeps forgetting names."]),
        ("no", "said of a relative", ["FAMILY HISTORY: Jaundice."]),
        ("uncertain", "suggested", ["PLAN: Tap for possible ascites."]),
        ("no", "not mentioned", []),
    ]
    assert result.rejected == 1 and 0 < result.judged < result.pairs
    notes.loc[1, "text"] = "Ascites."
    again = clinray.concepts_annotate(concepts, save(notes), tmp_path / "out")
    assert (again.annotated, again.skipped, len(pd.read_parquet(again.annotations))) == (1, 1, 6)
    with pytest.raises(UserError, match="concepts and judge"):
        clinray.concepts_annotate("dementia", save(notes), tmp_path / "out")


@pytest.mark.parametrize(("rule", "asked"), [("top", 2), ("share", 5)])
def test_the_ranking_rules_become_stored_thresholds(rule, asked, tmp_path, monkeypatch):
    monkeypatch.setenv("CLINRAY_STORAGE", str(tmp_path))
    notes = [f"He is {'forgetful' if n < 5 else 'walking'} on day {n}." for n in range(20)]

    def reply(question):
        return {
            "finding": "stated" if "forget" in question["passages"][0] else "denied",
            "quote": "",
        }

    with mock_judge(reply) as server:
        given = {"judge": {"url": server.url, "model": "mock"}, "retrieval": {"rule": rule}}
        concepts = [Concept(statement="memory loss")]
        annotator = Annotator.build(JudgingSettings(**given), concepts, tmp_path / "a", False)
        annotator = annotator.fitted_to(lambda _: notes)
    chosen = [n for n, note in enumerate(notes) if annotator.questions([note])[0][1]]
    assert len(chosen) in (asked - 1, asked) and max(chosen) < 5


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", ["logistic", "boosting"])
def test_the_stored_classifier_equals_scikit_learns(kind, classes, tmp_path):
    draw = np.random.default_rng(0)
    answers = draw.integers(0, 3, (200, 5))
    labels = (answers[:, 0] + draw.integers(0, 2, 200)) % classes
    settings = ConceptSettings(concepts="dementia", classifier=kind)
    weighing.Weighing.fit(settings, answers, labels[:, None]).save(tmp_path / "w")
    ours, x = weighing.Weighing.load(tmp_path / "w"), np.hstack([answers == 1, answers == 2])
    theirs = LogisticRegression()
    if kind == "boosting":
        theirs = GradientBoostingClassifier(n_estimators=200, learning_rate=0.05, random_state=0)
    expected = theirs.fit(x, labels).predict_proba(x)
    np.testing.assert_allclose(softmax(ours.logits(answers)[:, 0], 1), expected, atol=1e-3)
    if (kind, classes) == ("logistic", 2):
        effects = ours.effects(np.array([2, 0, 1, 0, 0]))[:, 0, 1]
        np.testing.assert_allclose(
            effects, theirs.coef_[0][[5, 0, 2, 0, 0]] * [1, 0, 1, 0, 0], atol=1e-3
        )


def liver_notes(count, seed):
    draw, rows = random.Random(seed), []
    for n in range(count):
        sick = n % 2
        signs = [
            present if draw.random() < (0.75 if sick else 0.1) else absent
            for present, absent in [
                ("Her eyes are yellow.", "No jaundice."),
                ("Tense ascites.", ""),
            ]
        ]
        rows.append((f"{seed}-{n}", f"p{seed}-{n}", f"Bed {n}0{seed}. {' '.join(signs)}", sick))
    return pd.DataFrame(rows, columns=["note_id", "patient_id", "text", "heart_failure"])


def test_a_concept_model_from_training_to_a_correction(save, task_file, tmp_path, cli, monkeypatch):
    task = task_file("liver", "{kind: concepts, concepts: list.csv}")
    (task.parent / "list.csv").write_text(LIST)
    trained = clinray.train(task, save(liver_notes(300, 1)))
    (task.parent / "list.csv").unlink()
    assert trained.metrics["test_auroc"] > 0.8
    assert "The patient exhibits ascites." in trained.report.read_text()

    new = liver_notes(20, 2)
    new.loc[0, "text"] = "Tense ascites. No jaundice."
    file = save(new, "new.csv")
    scored = pd.read_parquet(clinray.score("liver/1", file, tmp_path / "scored").predictions)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    served = mlflow.pyfunc.load_model("models:/liver/1").predict(new)
    both = scored.merge(served, on="example_id")
    np.testing.assert_allclose(both["p_1_x"], both["p_1_y"].astype(float))

    queue = pd.read_csv(clinray.review_export(tmp_path / "scored", file, tmp_path / "q.csv").queue)
    shown = queue.set_index("example_id").loc["2-0", "passages"]
    assert shown.startswith("For yes (+") and 'ascites. [yes] "Tense ascites."' in shown

    ran = cli(
        "explain", "liver/1", "--data", file, "--id", "2-0", "--correct", "ascites=No", "--json"
    )
    (before,), (after,) = ran.json["uncorrected"], ran.json["explanations"]
    assert [(r["answer"], r["why"], r["start"]) for r in before["reasons"]] == [
        ("yes", "stated", 0),
        ("no", "denied", 15),
    ]
    assert after["probability"] < before["probability"] - 0.2


@pytest.mark.slow
def test_a_distilled_judge_agrees_better_with_its_teacher(save, tmp_path, monkeypatch):
    monkeypatch.setenv("CLINRAY_STORAGE", str(tmp_path / "storage"))
    draw = random.Random(0)
    signs = [
        "Her skin is yellow",
        "Her skin is pink",
        "The belly is full of fluid",
        "The belly is flat",
    ]
    texts = [f"{draw.choice(signs)} on day {n}." for n in range(200)]
    notes = save(pd.DataFrame({"note_id": range(200), "text": texts}))

    def teacher(asked):
        word = {"jaundice": "yellow", "ascites": "fluid"}.get(
            asked["statement"].split()[-1][:-1], "?"
        )
        quote = asked["passages"][0]
        return {"finding": "stated" if word in quote else "not mentioned", "quote": quote}

    with mock_judge(teacher) as server:
        given = server.settings | {"retrieval.rule": "none"}
        clinray.concepts_annotate(save(LIST, "list.csv"), notes, tmp_path / "taught", set=given)
    changes = {"encoder": ENCODER, "epochs": 12, "top_learning_rate": 5e-3}
    result = clinray.concepts_distill(tmp_path / "taught", notes, tmp_path / "judge", set=changes)
    assert result.after.kappa > max(0.9, result.before.kappa) and result.test_notes > 20
    gold = save("text,concept,answer\nHer skin is yellow.,The patient exhibits jaundice.,Y\n")
    used = clinray.concepts_evaluate(
        gold, tmp_path / "out.csv", set={"judge.model": str(result.judge)}
    )
    assert used.accuracy == 1


@pytest.mark.slow
@pytest.mark.parametrize("task", ["dementia-type", "liver-disorders"])
def test_the_built_in_tasks_run_on_the_synthetic_hospital(task, hospitals):
    assert clinray.train(task, hospitals["mimic4"]).metrics["test_auroc"] > 0.7
