"""Training on whole health records, and what the report says of it."""

import mlflow
import pandas as pd
import pytest

import clinray
from clinray import UserError
from clinray.pipelines.demo import ENCODER
from clinray.records.synth.conditions import CONDITIONS
from clinray.registry.versions import find_model

SIGNS = CONDITIONS["opioid use disorder"]
NGRAM = {"model.kind": "ngram"}


@pytest.fixture(scope="module")
def multimodal(hospitals):
    changes = {"model.encoder": ENCODER, "model.epochs": 2, "splits.test": 0.25}
    return clinray.train("opioid-use-disorder", hospitals["mimic4"], set=changes)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return clinray.synth(tmp_path_factory.mktemp("night") / "h", patients=200, seed=8).folder


def test_all_inputs_together_beat_each_alone(multimodal, tmp_path):
    study = find_model("opioid-use-disorder/1", tmp_path).bundle.manifest.study
    alone = [study.ablation[kind] for kind in ("notes", "events", "static")]
    assert min(alone) > 0.6 and study.ablation["notes, events, static"] > max(alone) + 0.03
    strongest = study.top_terms["yes (1)"]
    assert SIGNS.event in strongest["events"][0]
    page = multimodal.report.read_text()
    for section in (
        "By subgroup",
        "What each kind",
        "What points",
        "Leak audit",
        "Balanced",
        "Sex: F",
    ):
        assert section in page


def test_an_explanation_names_what_was_planted(multimodal, night, tmp_path):
    clinray.cohort("opioid-use-disorder", night, tmp_path / "out")
    rows = pd.read_parquet(tmp_path / "out/examples")
    shown = rows[
        rows["notes"].map(" ".join).str.contains(SIGNS.sign)
        & rows["events"].map(" ".join).str.contains(SIGNS.event)
    ]
    (explanation,) = clinray.explain(
        "opioid-use-disorder/1", night, shown["example_id"].iloc[0]
    ).explanations
    first = {reason.kind: reason for reason in reversed(explanation.reasons)}
    assert "-DS-" in first["note"].name and first["note"].effect > 0
    assert first["passage"].text == SIGNS.sign and SIGNS.event in first["event"].name


def test_scoring_counts_each_admission_once_and_equals_the_mlflow_model(
    multimodal, night, tmp_path, monkeypatch
):
    result = clinray.score("opioid-use-disorder/1", night, tmp_path / "scored")
    assert result.pending > 0
    assert result.scored + result.pending == len(pd.read_csv(night / "hosp/admissions.csv.gz"))
    scored = pd.read_parquet(result.predictions).set_index("example_id")
    clinray.cohort("opioid-use-disorder", night, tmp_path / "out")
    monkeypatch.syspath_prepend(tmp_path)
    model = mlflow.pyfunc.load_model(
        find_model("opioid-use-disorder/1", tmp_path).bundle.folder.parents[1]
    )
    served = model.predict(pd.read_parquet(tmp_path / "out/examples")).set_index("example_id")
    plain = pd.DataFrame({"notes": [[SIGNS.sign], SIGNS.sign, None], "static": [["sex: F"]] * 3})
    listed, unlisted, none = model.predict(plain)["input_hash"]
    assert listed == unlisted != none
    same = [column for column in scored if column in served]
    served = served[same].astype(scored[same].dtypes)
    pd.testing.assert_frame_equal(served, scored.loc[served.index, same], atol=1e-3)


def test_the_same_model_serves_a_bare_table_and_a_285000_word_admission(multimodal, save, tmp_path):
    long = "The wound is clean and dry. " * 47_500
    notes = pd.DataFrame({"note_id": ["a", "b", "c"], "text": [long, SIGNS.sign, "Slept well."]})
    result = clinray.score(
        "opioid-use-disorder/1", save(notes.assign(admission_id=["1", "1", None])), tmp_path / "out"
    )
    rows = pd.read_parquet(result.predictions).set_index("example_id")
    assert rows["tokens_dropped"].to_dict() == {"1": 0, "c": 0}
    assert rows.loc["1", "p_1"] > rows.loc["c", "p_1"]
    assert clinray.score("opioid-use-disorder/1", save(notes[:0]), tmp_path / "out").scored == 0


def test_an_export_that_lacks_one_of_the_models_inputs_is_refused(multimodal, night, tmp_path):
    for name in ("hosp/admissions", "hosp/patients", "note/discharge"):
        (tmp_path / f"{name.partition('/')[2]}.csv.gz").symlink_to(night / f"{name}.csv.gz")
    with pytest.raises(UserError, match="has no events, which the task needs as an input"):
        clinray.score("opioid-use-disorder/1", tmp_path, tmp_path / "out")


def test_evaluate_leaves_out_the_patients_that_the_model_learnt_from(multimodal, hospitals, night):
    again = clinray.evaluate("opioid-use-disorder/1", hospitals["mimic4"])
    assert again.metrics["test_auroc"] == pytest.approx(multimodal.metrics["test_auroc"], abs=1e-3)
    assert again.left_out["patient seen in training"] > 900
    with pytest.raises(clinray.UserError, match="come from the records' codes"):
        clinray.evaluate("opioid-use-disorder/1", night, labels="chart-review.csv")
    other = clinray.evaluate("opioid-use-disorder/1", night, all_patients=True)
    assert "patient seen in training" not in other.left_out and other.metrics["test_auroc"] > 0.8


def test_the_audit_flags_the_published_task_and_passes_the_default(
    hospitals, labelled_file, tmp_path
):
    default = clinray.train("opioid-prescription", hospitals["mimic3"], set=NGRAM)
    assert not default.may_leak and default.metrics["test_auroc"] > 0.7
    assert "may be leaking" not in default.report.read_text()
    clinray.promote(default.name, default.version)
    with pytest.raises(UserError, match="does not say when stays began"):
        clinray.score(f"{default.name}/1", labelled_file, tmp_path)
    published = clinray.train(
        "opioid-prescription-published", hospitals["mimic3"], set=NGRAM | {"repeats.seeds": 3}
    )
    assert published.may_leak and "may be leaking" in published.report.read_text()
    assert 0 < published.metrics["seeds_auroc_sd"] < 0.05
    with pytest.raises(UserError, match="for comparison only"):
        clinray.promote(published.name, published.version)


def test_the_published_perceptron_with_folds_and_fixed_thresholds(hospitals):
    trained = clinray.train(
        "depression-vs-anxiety-published", hospitals["mimic4"], set={"splits.calibration": 0.2}
    )
    assert (trained.lower, trained.upper) == (0.2, 0.9)
    assert trained.metrics["folds_auroc_mean"] > 0.7 and "5 folds" in trained.report.read_text()
    with pytest.raises(UserError, match="chosen by the label"):
        clinray.promote(trained.name, trained.version)


@pytest.mark.slow
def test_several_labels_get_a_row_and_thresholds_each(hospitals, night, tmp_path):
    """With no notes, so the network trains without an encoder, and its repeats do too."""
    changes = {"inputs": ["events", "static"], "repeats.folds": 2, "model.event_pooling": "start"}
    trained = clinray.train("depression-vs-anxiety", hospitals["mimic4"], set=changes)
    assert list(trained.thresholds) == ["depression", "anxiety"] and trained.upper is None
    assert min(trained.metrics["test_auroc"], trained.metrics["folds_auroc_mean"]) > 0.65
    result = clinray.score("depression-vs-anxiety/1", night, tmp_path / "out")
    rows = pd.read_parquet(result.predictions)
    assert rows["target"].tolist() == ["depression", "anxiety"] * result.scored
    assert rows.groupby("example_id")["needs_review"].any().sum() == result.needs_review
    assert (
        clinray.score("depression-vs-anxiety/1", night, tmp_path / "out").skipped == result.scored
    )


@pytest.mark.slow
def test_a_cost_matrix_through_training(hospitals):
    matrix = {"alzheimers": {"none": 200}}
    plain, wary = (
        clinray.train(
            "dementia-type", hospitals["mimic3"], set={"model.kind": "svm", "costs.matrix": m}
        )
        for m in ({}, matrix)
    )
    assert plain.metrics["test_auroc"] > 0.7 and "cost matrix" in wary.report.read_text()
    assert wary.metrics["test_review_share"] > plain.metrics["test_review_share"]
