import gzip
import io
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import sql_labels

import clinray
from clinray import UserError
from clinray.records.buckets import Records
from clinray.tasks.files import built_in_tasks

# A folder with the public demos, as mimic3_demo and mimic4_demo, to check the labels on them too.
DEMOS = Path(os.environ.get("MIMIC_DEMOS", "unset"))


def examples(task, data, out, **changes):
    clinray.cohort(task, data, out, set=changes)
    rows = pd.read_parquet(out / "examples").sort_values("example_id").set_index("example_id")
    return rows.map(lambda cell: cell.tolist() if hasattr(cell, "tolist") else cell)


@pytest.mark.parametrize("source", ["mimic3", "mimic4", "mimic3_demo", "mimic4_demo"])
def test_every_built_in_tasks_labels_equal_an_sql_query(hospitals, source, tmp_path):
    folder = hospitals.get(source, DEMOS / source)
    if not folder.exists():
        pytest.skip("set MIMIC_DEMOS to check the public demos")
    records, database = (
        clinray.ingest(folder, tmp_path / "records").records,
        sql_labels.load(folder),
    )
    assert sql_labels.TASKS.keys() == built_in_tasks().keys()
    for task in built_in_tasks():
        found = examples(task, records, tmp_path / "out", inputs="static")["label"]
        as_text = found.map(lambda label: label if isinstance(label, str) else " ".join(label))
        assert as_text.to_dict() == sql_labels.labels(database, task), task


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return clinray.synth(
        tmp_path_factory.mktemp("small") / "h", format="mimic3", patients=40, seed=3
    ).folder


@pytest.fixture(scope="module")
def expected(small, tmp_path_factory):
    return examples("opioid-use-disorder", small, tmp_path_factory.mktemp("expected") / "out")


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small, tmp_path / "copy")


def dated(frame, form):
    times = [name for name in frame if name.endswith(("TIME", "DATE", "DOB"))]
    return frame.assign(**{name: pd.to_datetime(frame[name]).dt.strftime(form) for name in times})


SAVES = {
    "semicolons": lambda f: f.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "lower case and a mark": lambda f: "\ufeff" + f.rename(columns=str.lower).to_csv(index=False),
    "a title and gaps": lambda f: (
        f"Export, v2\n\n{f.to_csv(index=False)}\n{',' * (f.shape[1] - 1)}\n,\n"
    ),
    "american dates": lambda f: dated(f, "%m/%d/%Y %H:%M").to_csv(index=False),
    "european dates": lambda f: dated(f, "%d.%m.%Y %H:%M:%S").to_csv(index=False),
    "ids as floats": lambda f: f.astype({k: float for k in f if k == "HADM_ID"}).to_csv(),
    "nulls spelt out": lambda f: f.to_csv(index=False, na_rep="NULL"),
    "shuffled": lambda f: f.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(index=False),
    "a separator at each end": lambda f: f.assign(**{"": ""}).to_csv(index=False),
}


@pytest.mark.parametrize("way", SAVES)
def test_tables_saved_another_way_give_the_same_cohort(copy, expected, way, tmp_path):
    for file in list(copy.glob("*.gz")):
        file.with_suffix("").write_bytes(SAVES[way](pd.read_csv(file, dtype=str)).encode())
        file.unlink()
    pd.testing.assert_frame_equal(examples("opioid-use-disorder", copy, tmp_path / "out"), expected)


def test_records_in_many_buckets_on_ray_give_the_same_cohort(
    small, expected, tmp_path, on_ray, monkeypatch
):
    monkeypatch.setattr("clinray.records.buckets.BUCKET_BYTES", 20_000)
    records = clinray.ingest(small, tmp_path / "records").records
    assert len({part.bucket for part in Records.open(records).parts}) > 2
    pd.testing.assert_frame_equal(
        examples("opioid-use-disorder", records, tmp_path / "out"), expected
    )


def rewrite(file, change):
    frame = change(pd.read_csv(io.BytesIO(gzip.decompress(file.read_bytes())), dtype=str))
    frame.to_csv(file, index=False)


def cut_inside_a_note(folder):
    text = gzip.decompress((folder / "NOTEEVENTS.csv.gz").read_bytes())
    (folder / "NOTEEVENTS.csv.gz").unlink()
    (folder / "NOTEEVENTS.csv").write_bytes(text[:-20])


DAMAGE = {
    r"ADMISSIONS.csv.gz, row 2 .*lost its century": lambda h: rewrite(
        h / "ADMISSIONS.csv.gz", lambda f: dated(f, "%m/%d/%y %H:%M")
    ),
    "leading zeros": lambda h: rewrite(
        h / "DIAGNOSES_ICD.csv.gz", lambda f: f.replace("0389", "42")
    ),
    "LABEVENTS.csv.gz is truncated": lambda h: (f := h / "LABEVENTS.csv.gz").write_bytes(
        f.read_bytes()[:-300]
    ),
    "ends inside quotes": cut_inside_a_note,
    "subject_id is not a plain whole": lambda h: rewrite(
        h / "PATIENTS.csv.gz", lambda f: f.assign(SUBJECT_ID="1E+07")
    ),
    "no column 'dischtime'": lambda h: rewrite(
        h / "ADMISSIONS.csv.gz", lambda f: f.drop(columns="DISCHTIME")
    ),
    "stands for two admissions": lambda h: rewrite(
        h / "ADMISSIONS.csv.gz", lambda f: pd.concat([f, f[:1]])
    ),
    "no diagnoses, .* for its label. Add MIMIC-III's DIAGNOSES_ICD": lambda h: (
        h / "DIAGNOSES_ICD.csv.gz"
    ).unlink(),
    "are the same table": lambda h: shutil.copy(
        h / "DIAGNOSES_ICD.csv.gz", h / "DIAGNOSES_ICD.2.csv.gz"
    ),
    "but not d_items": lambda h: (h / "D_ITEMS.csv.gz").unlink(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_export_is_refused_with_the_cause(copy, message, tmp_path):
    DAMAGE[message](copy)
    with pytest.raises(UserError, match=message):
        clinray.cohort("opioid-use-disorder", copy, tmp_path / "out")


def test_only_the_tables_that_a_task_needs_are_read(copy, tmp_path):
    (copy / "PRESCRIPTIONS.csv.gz").unlink()
    (copy / "LABEVENTS.csv.gz").write_bytes(b"damaged")
    assert clinray.cohort("dementia-type", copy, tmp_path / "out").examples > 30
    rewrite(copy / "NOTEEVENTS.csv.gz", lambda frame: frame[:0])
    with pytest.raises(UserError, match=r"needs notes, and .* has none"):
        clinray.cohort("dementia-type", copy, tmp_path / "out")
    assert len(pd.read_parquet(tmp_path / "out/examples")) > 30  # the earlier result is whole


def test_what_is_not_known_is_left_out_and_never_guessed(copy, tmp_path):
    rewrite(copy / "PRESCRIPTIONS.csv.gz", lambda frame: frame.assign(STARTDATE=None))
    built = clinray.cohort("opioid-prescription", copy, tmp_path / "out")
    assert built.labels["opioid-prescription"].keys() == {"0"}
    assert built.excluded["drug ordered at an unknown time"] > 5
    rewrite(copy / "PATIENTS.csv.gz", lambda frame: frame[:0])
    adults = {"population.min_age": 18}
    assert clinray.cohort("opioid-use-disorder", copy, tmp_path / "out", set=adults).examples == 0


@pytest.mark.parametrize("key", ["note_types", "population.admission_types"])
def test_a_type_that_the_data_does_not_use_is_an_error(small, key, tmp_path):
    with pytest.raises(UserError, match=r"has no 'urgent'. It has: (discharge summary|elective), "):
        clinray.cohort("opioid-use-disorder", small, tmp_path / "out", set={key: "urgent"})


def test_a_folder_of_other_files_is_never_written_over(small, save, tmp_path):
    mine = save("mine", "out/notes/a.txt")
    with pytest.raises(UserError, match="holds other files"):
        clinray.ingest(small, tmp_path / "out")
    assert mine.read_text() == "mine"


def test_a_seed_gives_the_same_files_and_the_same_patients_at_any_size(small, expected, tmp_path):
    again = clinray.synth(tmp_path / "again", format="mimic3", patients=40, seed=3).folder
    assert all(file.read_bytes() == (again / file.name).read_bytes() for file in small.iterdir())
    larger = clinray.synth(tmp_path / "larger", format="mimic3", patients=1100, seed=3).folder
    among_more = examples("opioid-use-disorder", larger, tmp_path / "out").loc[expected.index]
    pd.testing.assert_frame_equal(among_more, expected)
