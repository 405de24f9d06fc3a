import gzip
import io
import json

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinray import UserError
from clinray.cohorts.recipe import Recipe
from clinray.cohorts.settings import ExampleSettings
from clinray.pipelines.reading import Reading
from clinray.records import tables
from clinray.records.notes import NoteColumns
from clinray.runtime.spool import fetch, places_of

NOTES = pd.DataFrame(
    {
        "note_id": ["007", "08", "x9"],
        "patient_id": ["01", "01", "2"],
        "text": ['Says "no pain", sleeps;\nwell.', "Fièvre | 39,5\tC", "C:\\temp\\"],
    }
)
EXPECTED = list(NOTES.itertuples(index=False, name=None))
CSV = NOTES.to_csv(index=False)
JSON_LINES = NOTES.to_json(orient="records", lines=True)


@pytest.fixture
def read(tmp_path_factory):
    def examples(source, columns=None):
        work = tmp_path_factory.mktemp("work")
        index = Reading.of(
            Recipe(ExampleSettings()), source, work, NoteColumns(), columns
        ).examples()
        texts = ["".join(notes) for notes in fetch(places_of(index))["notes"].to_pylist()]
        return sorted(zip(index["example_id"], index["patient_id"], texts, strict=True))

    return examples


FORMS = {
    "plain.csv": CSV,
    "tabs.tsv": NOTES.to_csv(index=False, sep="\t"),
    "semicolons.csv": NOTES.to_csv(index=False, sep=";"),
    "bars.txt": NOTES.to_csv(index=False, sep="|"),
    "quoted.csv": NOTES.to_csv(index=False, quoting=1),
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "titled.csv": 'Notes, "March; text\n\n,,\n' + CSV,
    "hinted.csv": "sep=;\n" + NOTES.to_csv(index=False, sep=";"),
    "gaps.csv": CSV.replace("08,", "\n,,\n08,") + "\n\n , ,\n",
    "headers.csv": CSV.replace("note_id,patient_id,text", " Note ID ,PATIENT-ID,Text"),
    "header-twice.csv": CSV.replace("08,", "note_id,patient_id,text\n08,"),
    "odd-name.tsv": NOTES.assign(**{"Age, years": 1}).to_csv(index=False, sep="\t"),
    "odd-name.csv": NOTES.assign(**{"Weight, kg": 1}).to_csv(index=False, sep=";"),
    "unbreakable.csv": CSV.replace("no pain", "no\xa0pain"),
    "floats.csv": CSV.replace("x9,2,", "x9,2.0,"),
    "indexed.csv": NOTES.to_csv(),
    "padded.csv": CSV.replace("007,01", " 007 ,01 "),
    "unended.csv": CSV.rstrip("\n"),
    "decomposed.csv": CSV.replace("è", "e\u0300"),
    "lines.jsonl": JSON_LINES,
    "table.parquet": NOTES.to_parquet(),
}


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_alike(read, save, name, gzipped):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    file = save(gzip.compress(content), f"{name}.gz") if gzipped else save(content, name)
    assert read(file) == EXPECTED


def test_a_folder_of_mixed_files_on_ray(read, save, tmp_path, on_ray, monkeypatch):
    monkeypatch.setattr("clinray.records.notes.TASK_BYTES", 10)
    monkeypatch.setattr("clinray.records.buckets.BUCKET_BYTES", 500)
    save(NOTES[:1], "in/a.csv")
    save(NOTES[1:2].to_json(orient="records", lines=True), "in/deeper/b.jsonl")
    save(NOTES[2:].drop(columns="patient_id").to_parquet(), "in/patient_id=2/c.parquet")
    save(NOTES[:0], "in/empty.csv")
    for name in ("README.txt", "_SUCCESS", ".hidden.csv"):
        save("not notes", f"in/{name}")
    assert read(tmp_path / "in") == EXPECTED


def test_a_mistake_found_on_ray_is_still_a_user_error(read, save, on_ray):
    with pytest.raises(UserError, match=r"^\S+ is truncated"):
        read(save(gzip.compress(CSV.encode())[:-12], "notes.csv.gz"))


def test_typed_ids_become_the_strings_they_look_like(read, save):
    typed = pd.DataFrame(
        {"note_id": [1, 2], "patient_id": [12345678901.0, None], "text": ["a", "b"]}
    )
    assert read(save(typed.to_parquet(), "n.parquet"))[0] == ("1", "12345678901", "a")
    line = '{"note_id": 12345678901234567890123, "patient_id": 7, "text": "a"}'
    assert read(save(line, "n.jsonl")) == [("12345678901234567890123", "7", "a")]


def test_columns_can_be_mapped(read, save):
    wanted = {"note_id": "ROW_ID", "text": "report"}
    renamed = NOTES.rename(columns={"note_id": "row_id", "text": "REPORT"}).assign(text="other")
    assert read(save(renamed), wanted) == EXPECTED


def test_linked_folders_and_notes_beside_results_are_read(read, save, tmp_path):
    save(NOTES[:1], "elsewhere/a.csv")
    save(NOTES[1:], "in/out/b.csv")
    save('{"format_version": 1, "job": "score"}', "in/out/clinray.json")
    save("not notes", "in/out/predictions/part.parquet")
    (tmp_path / "in/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert read(tmp_path / "in") == EXPECTED


def test_half_a_character_in_json_costs_only_itself(read, save):
    assert read(save('{"note_id": 1, "text": "well \\ud83d"}', "a.jsonl"))[0][2] == "well ?"


def test_a_nul_does_not_end_the_note(read, save):
    assert read(save('note_id,patient_id,text\n1,p,"\0Tumour\0seen"\n'))[0][2] == "Tumour seen"


MISTAKES = {
    "no column 'text'. Did you mean 'txt'": ("a.csv", CSV.replace("text", "txt", 1)),
    "no column 'note_id', and no 'text'. Rename": ("a.csv", "1,secret\n2,secret\n"),
    "no column 'text'.*columns are: note_id, body": ("a.jsonl", '{"note_id": 1, "body": "secret"}'),
    "no column 'note_id', and no 'text'": ("empty.csv", ""),
    "two columns named": ("a.csv", "note_id,text,TEXT\n1,secret,secret\n"),
    r"row 4: duplicate note_id.*row 2\.": ("a.csv", "note_id,text\nsecret,a\n2,b\nsecret,c\n"),
    "row 3: no note_id": ("a.csv", "note_id,text\n1,a\n,secret\n"),
    "row 3: the file ends inside quotes": ("a.csv", 'note_id,text\n1,a\n2,"secret and'),
    "row 3: 1 cells where the header has 2": ("a.csv", "note_id,text\n1,a\nsecret"),
    "row 3: 4 cells": ("a.csv", "note_id,text,comment\n1,a,\n2,secret, unquoted,\n"),
    "row 2: 3 cells where": ("a.csv", "note_id,text,\n1,secret, unquoted\n"),
    "no column 'note_id'. Rename": ("a.csv", 'ID,BODY\n1,"a\nsecret, text, more"\n'),
    "no column 'note_id', and no 'text'. R": ("a.jsonl", '{"secret778812": "a"}'),
    r"patient_id=\*/a.csv, row 2": ("patient_id=secret/a.csv", "note_id,text\n,a\n"),
    "row 2: 3 cells": ("a.csv", "note_id,text\n1,secret, unquoted\n"),
    "row 2: a quote is out of place": ("a.tsv", 'note_id\ttext\n1\t"secret\n2\tb "c" d\n'),
    "row 2: not a whole JSON object": ("a.jsonl", JSON_LINES[:100]),
    "row 1: not a whole JSON object": ("a.jsonl", "[" * 100_000),
    "'text' is nested": ("a.jsonl", '{"note_id": 1, "text": ["secret"]}'),
    "gz is truncated": ("a.csv.gz", gzip.compress(CSV.encode())[:-4]),
    "parquet is truncated": ("a.parquet", NOTES.to_parquet()[:-20]),
    "not UTF-8": ("a.csv", CSV.encode("cp1252")),
    "Save it as UTF-8": ("a.csv", CSV.encode("utf-16")),
    "rounded the patient_id": ("a.csv", "note_id,patient_id,text\n1,1.23E+11,secret\n"),
    "Save it as CSV": ("a.xlsx", "secret"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_no_cell_is_quoted(read, save, message):
    name, content = MISTAKES[message]
    with pytest.raises(UserError, match=message) as raised:
        read(save(content, name))
    assert "secret" not in str(raised.value)


def test_sizes_past_the_limits_are_refused(read, save, monkeypatch):
    with pytest.raises(UserError, match="row 2: a cell is over 10,000,000"):
        read(save("note_id,text\n1," + "a" * (tables.LONGEST_CELL + 1)))
    monkeypatch.setattr(tables, "LONGEST_LINE", 1000)
    with pytest.raises(UserError, match="a line over 1,000"):
        read(save(json.dumps({"note_id": 1, "text": "a" * 1000}), "a.jsonl"))


def rows_of(content, kind):
    batches = tables._batches_of(io.BytesIO(content), kind, NoteColumns().wanted(), "file")
    return pa.concat_tables(batches)["text"].to_pylist()


@given(st.lists(st.text(), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_text_survives_a_round_trip(texts, separator):
    frame = pd.DataFrame({"note_id": range(len(texts)), "text": texts})
    assert rows_of(frame.to_csv(index=False, sep=separator, quoting=1).encode(), ".csv") == texts


def test_a_cut_inside_a_note_is_never_taken_for_its_end(read, save):
    whole = NOTES.to_csv(index=False, quoting=1).encode()
    start = whole.index(b"Fi")
    for end in range(start, start + 17):
        with pytest.raises(UserError):
            read(save(whole[:end]))
