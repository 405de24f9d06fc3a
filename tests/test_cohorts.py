import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinray import UserError
from clinray.cohorts.cohort import check_trainable, fingerprint
from clinray.cohorts.labels import Classes, LabelSettings, find_classes
from clinray.cohorts.splits import SplitSettings, assign_splits, draw
from clinray.pipelines.train import read_cohort
from clinray.records.synthetic import synthetic_notes
from clinray.tasks.files import load_task

IDS = st.lists(st.text("abc012", min_size=1, max_size=4), min_size=1, max_size=40)


def splits_of(patients, given=None):
    index = pd.DataFrame({"patient": patients, "split": given, "file": "f"})
    return assign_splits(index.assign(row=index.index + 2), SplitSettings())


@pytest.fixture
def cohort_of(save, task_file, tmp_path_factory):
    def build(frame, **changes):
        task = load_task(task_file("t"), {k.replace("__", "."): v for k, v in changes.items()})
        return read_cohort(task, save(frame), tmp_path_factory.mktemp("work"))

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
    frame.loc[3, "text"] = frame.loc[40, "text"] + "\r\n"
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
    assert cohort.index["label"].tolist() == by_patient[cohort.index["patient"]].tolist()
    unlabelled = (notes["patient_id"] == patients[0]).sum()
    assert cohort.left_out == {"label rows that match no note": 1, "no label": unlabelled}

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
        (["1", "0"], None, Classes(("0", "1"), True)),
        (["1", "0"], "no", Classes(("1", "0"), True)),
        (["Positive", "negative"], None, Classes(("negative", "Positive"), True)),
        (["benign", "Cancer"], "cancer", Classes(("benign", "Cancer"), True)),
        (["left", "right"], None, Classes(("left", "right"), False)),
        (["2", "0", "1"], None, Classes(("0", "1", "2"), False)),
    ],
)
def test_which_class_is_positive(labels, positive, classes):
    assert find_classes(pd.Series(labels), LabelSettings(column="c", positive=positive)) == classes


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
    notes, classes = synthetic_notes(400, seed=5), Classes(("0", "1"), True)
    with pytest.raises(UserError, match="at least 20 in the calibration split") as raised:
        check_trainable(cohort_of(notes[:50]), classes, SplitSettings())
    advised = int(re.search(r"about (\d+) notes", str(raised.value))[1])
    assert advised <= 300
    check_trainable(cohort_of(notes[:advised]), classes, SplitSettings())
