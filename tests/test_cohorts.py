import re
from contextlib import nullcontext

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import synthetic_notes

import clinray
from clinray import UserError
from clinray.cohorts.cohort import Cohort, check_trainable, fingerprint, refuse_strays
from clinray.cohorts.labels import LabelSettings, Targets, find_targets
from clinray.cohorts.sampling import sample
from clinray.cohorts.settings import Balance
from clinray.cohorts.splits import SplitSettings, assign_splits, draw
from clinray.pipelines.labelled import read_cohort
from clinray.tasks.files import load_task

IDS = st.lists(st.text("abc012", min_size=1, max_size=4), min_size=1, max_size=40)


def splits_of(patients, given=None):
    index = pd.DataFrame({"patient": patients, "split": given, "file": "f"})
    return assign_splits(index.assign(row=index.index + 2), SplitSettings())


@pytest.fixture
def cohort_of(save, task_file, tmp_path_factory):
    def build(frame, **changes):
        task = load_task(task_file("t"), {k.replace("__", "."): v for k, v in changes.items()})
        return read_cohort(task, save(frame), tmp_path_factory.mktemp("work")).without_copies()

    return build


@given(IDS, IDS)
def test_no_patient_is_in_two_splits_or_moves_when_others_come(patients, newcomers):
    alone, together = splits_of(patients), splits_of(newcomers + patients)
    assert together.groupby(pd.Series(newcomers + patients)).nunique().max() == 1
    assert together[len(newcomers) :].tolist() == alone.tolist()


def test_the_hash_is_the_same_in_every_release():
    # The first six bytes of `printf split:p1 | sha256sum`.
    assert draw(pd.Series(["p1"]), "split")[0] == 0x8127E9178CCC / 2**48


def test_shares_are_as_asked():
    shares = splits_of([str(i) for i in range(20_000)]).value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx(
        {"train": 0.7, "calibration": 0.15, "test": 0.15}, abs=0.01
    )


def test_calibration_is_carved_from_training_and_never_from_test():
    splits = splits_of([str(i) for i in range(600)], ["Train"] * 400 + [" TEST"] * 200)
    assert set(splits[:400]) == {"train", "calibration"}
    assert set(splits[400:]) == {"test"}


def test_a_full_split_column_is_kept():
    given = ["train"] * 50 + ["val", "test"]
    assert splits_of(list(map(str, range(52))), given).tolist() == [
        *given[:50],
        "calibration",
        "test",
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["train", "test", "test"], "row 4: this patient is in another split in f, row 2"),
        (["train", "tset", "train"], "row 3: the split must be"),
        (["train", None, "train"], "row 3: the split must be"),
    ],
)
def test_bad_splits_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        splits_of(["a", "b", "a"], given)


def test_all_that_is_left_out_is_counted(cohort_of, labelled):
    frame = labelled.astype({"heart_failure": object})
    frame.loc[0, "text"], frame.loc[1, "text"] = "", " \n- "
    frame.loc[2, "heart_failure"] = "NA"
    frame.loc[3, ["text", "heart_failure"]] = (
        frame.loc[40, "text"] + "\r\n",
        frame.loc[40, "heart_failure"],
    )
    cohort = cohort_of(frame)
    assert cohort.left_out == {"empty note": 2, "no label": 1, "copy of another example": 1}
    assert len(cohort.index) == len(frame) - 4


def test_patients_are_required_unless_the_task_says_otherwise(cohort_of, labelled):
    anonymous = labelled.drop(columns="patient_id")
    with pytest.raises(UserError, match=r"no column 'patient_id'.*one_note_per_patient: true"):
        cohort_of(anonymous)
    assert cohort_of(anonymous, one_note_per_patient=True).index["patient"].is_unique
    with pytest.raises(UserError, match="row 2: no patient_id"):
        cohort_of(labelled.assign(patient_id=labelled["patient_id"].mask(labelled.index == 0)))


def test_labels_from_a_file(cohort_of, labelled, save):
    notes = labelled.drop(columns="heart_failure")
    patients = notes["patient_id"].unique()
    stages = pd.DataFrame({"Patient ID": [*patients[1:], "stranger"]})
    stages["stage"] = ["early", "late"] * (len(stages) // 2)
    label = {"file": save(stages, "stages.csv"), "key": "patient_id", "column": "stage"}
    cohort = cohort_of(notes, label=label)
    by_patient = stages.set_index("Patient ID")["stage"]
    assert cohort.index["label:stage"].tolist() == by_patient[cohort.index["patient"]].tolist()
    unlabelled = (notes["patient_id"] == patients[0]).sum()
    assert cohort.left_out == {"label rows that match nothing": 1, "no label": unlabelled}

    save(pd.concat([stages, stages[:1].assign(stage="late")]), "stages.csv")
    with pytest.raises(UserError, match=r"another label in \S+, row 2"):
        cohort_of(notes, label=label)


@pytest.mark.parametrize("column", ["patient_id", "text"])
def test_ids_and_text_are_never_taken_for_classes(cohort_of, labelled, column):
    with pytest.raises(UserError, match="too many to be classes"):
        cohort_of(labelled[:60], label__column=column)


@pytest.mark.parametrize(
    ("labels", "positive", "classes"),
    [
        (["1", "0"], None, Targets(("c",), ("0", "1"), True)),
        (["1", "0"], "no", Targets(("c",), ("1", "0"), True)),
        (["Positive", "negative"], None, Targets(("c",), ("negative", "Positive"), True)),
        (["benign", "Cancer"], "cancer", Targets(("c",), ("benign", "Cancer"), True)),
        (["left", "right"], None, Targets(("c",), ("left", "right"), False)),
        (["2", "0", "1"], None, Targets(("c",), ("0", "1", "2"), False)),
    ],
)
def test_which_class_is_positive(labels, positive, classes):
    assert (
        find_targets(
            pd.DataFrame({"label:c": labels}), LabelSettings(column="c", positive=positive)
        )
        == classes
    )


def test_the_fingerprint_follows_content_and_not_order(cohort_of, labelled):
    original = fingerprint(cohort_of(labelled).index)
    assert fingerprint(cohort_of(labelled[::-1]).index) == original
    for column, value in (
        ("text", "Amended."),
        ("heart_failure", 1 - labelled["heart_failure"][5]),
    ):
        changed = labelled.copy()
        changed.loc[5, column] = value
        assert fingerprint(cohort_of(changed).index) != original


def test_with_too_few_notes_the_advice_is_enough(cohort_of):
    notes, classes = synthetic_notes(400, seed=5), Targets(("heart_failure",), ("0", "1"), True)
    with pytest.raises(UserError, match="at least 20 in the calibration split") as raised:
        check_trainable(cohort_of(notes[:50]), classes, SplitSettings())
    advised = int(re.search(r"about (\d+) examples", str(raised.value))[1])
    assert advised <= 300
    check_trainable(cohort_of(notes[:advised]), classes, SplitSettings())


def test_a_patients_notes_make_one_example_oldest_first(save, task_file, tmp_path):
    notes = pd.DataFrame(
        {
            "note_id": ["a", "b", "c", "d"],
            "patient_id": ["p", "p", "q", "p"],
            "time": ["2024-03-02", "2024-03-02 09:00", "2024-01-01 10:00", "2024-03-01 23:00"],
            "heart_failure": [None, "yes", "no", "Yes"],
            "text": ["Dated only.", "Morning.", "Other.", "Night before."],
        }
    )
    clinray.cohort(task_file("t"), save(notes), tmp_path / "out", set={"unit": "patient"})
    first = pd.read_parquet(tmp_path / "out/examples").iloc[0]
    assert (first["example_id"], first["label"]) == ("p", "1")
    assert first["notes"].tolist() == ["Night before.", "Morning.", "Dated only."]
    assert first["prediction_time"] == pd.Timestamp("2024-03-02 23:59:59")
    notes.loc[3, "heart_failure"] = "no"
    with pytest.raises(UserError, match="row 5: this patient_id has another label in"):
        clinray.cohort(task_file("t"), save(notes), tmp_path / "out", set={"unit": "patient"})


def test_several_labels_in_a_cell_equal_several_columns(cohort_of, labelled):
    pain, ill = labelled["text"].str.contains("Pain"), labelled["heart_failure"] == 1
    cells = ill.map({True: "Heart | ", False: ""}) + pain.map({True: "pain", False: "other"})
    joined = {"column": "all", "separator": "|", "only": ["heart", "pain"]}
    from_cells = cohort_of(labelled.assign(all=cells), label=joined).index
    from_columns = cohort_of(
        labelled.assign(Heart=ill, pain=pain), label={"columns": ["Heart", "pain"]}
    ).index
    columns = ["example_id", "label:Heart", "label:pain"]
    assert from_cells[columns].values.tolist() == from_columns[columns].values.tolist()
    assert (from_cells["label:pain"] == "1").sum() == pain.sum()


def test_records_of_a_table_give_the_same_cohort(task_file, labelled, save, tmp_path):
    table = save(
        labelled.rename(columns={"text": "Report"}).to_json(orient="records", lines=True), "n.jsonl"
    )
    clinray.ingest(table, tmp_path / "records", columns={"text": "report"})
    task = load_task(task_file("t"), {"columns.text": "report"})
    direct = read_cohort(task, table, tmp_path / "a")
    assert fingerprint(
        read_cohort(task, tmp_path / "records", tmp_path / "b").index
    ) == fingerprint(direct.index)


def test_balancing_samples_by_class_and_patient(cohort_of, labelled):
    index, targets = cohort_of(labelled).index, Targets(("heart_failure",), ("0", "1"), True)
    equal = sample(index, targets, Balance(equal_classes=True, one_per_patient=True), seed=0)
    assert equal["label:heart_failure"].value_counts().nunique() == 1 and equal["patient"].is_unique
    capped, again = (sample(index, targets, Balance(most_per_class={"no": 7}), s) for s in (0, 1))
    counts = capped["label:heart_failure"].value_counts()
    assert counts.to_dict() == {"0": 7, "1": labelled["heart_failure"].sum()}
    assert set(capped["example_id"]) != set(again["example_id"])


@pytest.mark.parametrize(
    ("admissions", "message"),
    [
        (["1", "1"], "row 3: this admission_id has another patient_id"),
        (["8", None], "row 3: no admission_id"),
    ],
)
def test_two_patients_notes_never_join(cohort_of, admissions, message):
    notes = pd.DataFrame({"note_id": ["7", "8"], "patient_id": ["a", "b"], "text": "Well."})
    with pytest.raises(UserError, match=message):
        cohort_of(notes.assign(admission_id=admissions, heart_failure=1), unit="admission")


def test_text_is_never_taken_for_several_labels(cohort_of, labelled):
    with pytest.raises(UserError, match="too few or too many"):
        cohort_of(labelled[:30], label={"column": "text", "separator": "|"})


@pytest.mark.parametrize(
    ("header", "changes"), [("DocID", {}), ("note_id", {}), ("Doc", {"label__key_column": "Doc"})]
)
def test_a_file_of_labels_may_name_its_ids_as_the_hospital_does(
    cohort_of, labelled, save, header, changes
):
    labels = save(
        labelled[["note_id", "heart_failure"]].rename(columns={"note_id": header}), "l.csv"
    )
    notes = labelled.drop(columns="heart_failure").rename(columns={"note_id": "DocID"})
    cohort = cohort_of(notes, label__file=labels, columns__note_id="DocID", **changes)
    assert cohort.counts() == cohort_of(labelled).counts()


def test_labels_are_not_lost_with_some_leading_zeros(cohort_of, labelled, save):
    numbered = labelled.assign(note_id=range(len(labelled)))
    padded = numbered.assign(note_id=numbered["note_id"].map("{:03}".format))
    with pytest.raises(
        UserError, match=r"row 3 \(and 98 more\): this note_id has lost its leading"
    ):
        cohort_of(padded, label__file=save(numbered, "labels.csv"))


def test_a_few_stray_cells_do_not_make_a_third_class(task_file, labelled, save):
    words = labelled["heart_failure"].map({0: "No", 1: "Yes"})
    strays = labelled.assign(heart_failure=words.mask(labelled.index < 3, "unknown"))
    with pytest.raises(UserError, match="is yes or no but for 3 examples, which have 'unknown'"):
        clinray.train(task_file("strays"), save(strays))


@pytest.mark.parametrize(
    ("cells", "stray"),
    [
        ({"1": 50, "0": 50, "?": 2}, True),
        ({"yes": 50, "no": 40, "unknown": 10}, False),
        ({"0": 50, "1": 50, "2": 2}, False),
        ({"no": 50, "mild": 50, "severe": 2}, False),
    ],
)
def test_which_rare_classes_are_strays(cells, stray):
    labels = [name for name, count in cells.items() for _ in range(count)]
    cohort = Cohort(pd.DataFrame({"label:y": labels}), pd.DataFrame())
    with pytest.raises(UserError) if stray else nullcontext():
        assert refuse_strays(cohort, Targets(("y",), tuple(cells), False)) is None


@pytest.mark.parametrize(("order", "month"), [("day_first", 2), ("Month_first", 1)])
def test_the_order_of_day_and_month_can_be_said(save, task_file, tmp_path, order, month):
    notes = save("note_id,patient_id,time,text,heart_failure\n1,p,01/02/2026 08:00,Seen.,1")
    with pytest.raises(UserError, match=r"columns\.dates"):
        clinray.cohort(task_file("t"), notes, tmp_path / "out")
    records = clinray.ingest(notes, tmp_path / "records", columns={"dates": order}).records
    for source, changes in ((notes, {"columns.dates": order}), (records, {})):
        built = clinray.cohort(task_file("t"), source, tmp_path / "out", set=changes)
        assert pd.read_parquet(built.folder / "examples")["prediction_time"][0].month == month
