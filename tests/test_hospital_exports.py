"""OMOP's `note` table, and FHIR's bulk export."""

import base64
import gzip
import json

import pandas as pd
import pytest

import clinray
from clinray import UserError

TASK = "{name: t, label: {file: labels.csv, key: patient_id, column: ill}, costs: {review: 1}}"


@pytest.fixture
def examples(save, tmp_path):
    """What a task makes of the folder `export`, which must be the same once it is ingested."""
    save("patient_id,ill\np1,1\np2,0", "labels.csv")

    def build(**changes):
        clinray.ingest(tmp_path / "export", tmp_path / "records")
        both = []
        for source in ("export", "records"):
            task = save(TASK, "task.yaml")
            built = clinray.cohort(task, tmp_path / source, tmp_path / "out", set=changes)
            rows = pd.read_parquet(built.folder / "examples").sort_values("example_id")
            facts = rows[["example_id", "patient_id", "prediction_time"]].astype(str)
            both.append(
                (facts.assign(notes=rows["notes"].map(list)).values.tolist(), built.excluded)
            )
        assert both[0] == both[1]
        return both[0]

    return build


OMOP = """\
NOTE_ID,PERSON_ID,NOTE_DATE,NOTE_DATETIME,NOTE_CLASS_CONCEPT_ID,NOTE_TITLE,NOTE_TEXT,VISIT_OCCURRENCE_ID
1,p1,2024-03-01,,0,Discharge,Went home.,7
2,p1,2024-03-01,2024-03-01 08:00:00,0,Nursing,Slept.,7
3,p2,2024-03-02,,0,Nursing,Phoned.,
"""


@pytest.mark.parametrize("name", ["NOTE.csv", "note_2027-01-03.csv", "cdm/note/part-0.csv"])
def test_omops_notes_are_found_among_its_tables(examples, save, name):
    save(OMOP, f"export/{name}")
    save("person_id,year_of_birth\np1,1950", "export/person.csv")
    save("note_nlp_id,note_id\n1,1", "export/note_nlp.csv")
    assert examples(unit="admission")[0] == [
        ["3", "p2", "2024-03-02 23:59:59", ["Phoned."]],
        ["7", "p1", "2024-03-01 23:59:59", ["Slept.", "Went home."]],
    ]
    assert examples(note_types=["nursing"])[1] == {"another type of note": 1}


def attachment(text, kind="text/plain", encoding="utf-8"):
    data = base64.b64encode(text.encode(encoding)).decode()
    return {"attachment": {"contentType": kind, "data": data}}


def document(id, *content, **rest):
    return {
        "resourceType": "DocumentReference",
        "id": id,
        "status": "current",
        "subject": {"reference": "https://ehr.example/fhir/Patient/p1/_history/2"},
        "context": {"encounter": [{"reference": "Encounter/e1"}]},
        "date": f"2024-03-01T0{len(id)}:00:00-05:00",
        "content": list(content),
    } | rest


def replaces(id):
    return [{"code": "replaces", "target": {"reference": f"DocumentReference/{id}"}}]


PAGE = "<html><head><title>x</title></head><p>No <b>pain</b></p><p>BP &lt; 90</p><script>y</script>"
DOCUMENTS = [
    document("a", attachment("Older visit."), status="superseded"),
    document("bb", attachment("%PDF", "application/pdf"), attachment(PAGE, "text/html")),
    document("ccc", attachment("Café.", "text/plain; charset=ISO-8859-1", "latin-1")),
    document("draft", attachment("Left knee."), status="superseded"),
    document(
        "wrong", attachment("Not hers."), docStatus="entered-in-error", relatesTo=replaces("a")
    ),
    document("scan", attachment("%PDF", "application/pdf")),
    document("link", {"attachment": {"contentType": "text/plain", "url": "Binary/1"}}),
    document("junk", {"attachment": {"contentType": "text/plain", "data": "no base64!"}}),
    document("odd", content="text", context=[3], date=None),
]
FINAL = document(
    "last", attachment("Right knee."), relatesTo=replaces("draft") + replaces("last/_history/1")
)


@pytest.fixture
def bulk(save, tmp_path):
    lines = "\n".join(map(json.dumps, DOCUMENTS))
    save(gzip.compress(lines.encode()), "export/DocumentReference.000.ndjson.gz")
    save('{"resourceType": "Patient"}\n' + json.dumps(FINAL), "export/2.ndjson")
    save('{"resourceType": "Patient", "id": "p1", "text": {"div": ""}}', "export/Patient.ndjson")
    save(json.dumps({"output": []}, indent=2), "export/manifest.json")
    return tmp_path / "export"


def test_fhir_documents_become_notes(examples, bulk):
    texts = ["Older visit.", "No pain\nBP < 90", "Café.", "Right knee."]
    rows, excluded = examples()
    assert [row[3] for row in rows] == [[text] for text in texts]
    assert rows[0][:3] == ["a", "p1", "2024-03-01 06:00:00"]
    assert excluded == {
        "entered in error": 1,
        "replaced by another document": 1,
        "no readable attachment of plain text or HTML": 4,
        "label rows that match nothing": 1,
    }
    assert [(row[0], row[3]) for row in examples(unit="admission")[0]] == [("e1", texts)]


def test_scoring_counts_each_document_once(ngram, bulk, tmp_path):
    result = clinray.score("words/1", bulk, tmp_path / "out")
    assert (result.scored, result.excluded, result.rejected) == (4, 2, 4)
    assert set(pd.read_parquet(tmp_path / "out/rejected")["example_id"]) == {
        "scan",
        "link",
        "junk",
        "odd",
    }


def test_fhir_without_what_a_task_needs_says_so(task_file, bulk, tmp_path):
    with pytest.raises(
        UserError, match=r"is FHIR, which has no column 'heart_failure'.*label\.file"
    ):
        clinray.train(task_file("fhir"), bulk)
    with pytest.raises(UserError, match="is FHIR, but has no DocumentReference"):
        clinray.ingest(bulk / "Patient.ndjson", tmp_path / "out")
    (bulk / "more.csv").write_text("note_id,text\n1,Seen.")
    with pytest.raises(UserError, match=r"more\.csv lies among a FHIR export"):
        clinray.ingest(bulk, tmp_path / "out")


def test_a_contained_patient_joins_no_two_documents(ngram, save, tmp_path):
    lines = [document(id, attachment("Seen."), subject={"reference": "#p"}) for id in "ab"]
    file = save("\n".join(map(json.dumps, lines)), "d.ndjson")
    scored = clinray.score("words/1", file, tmp_path / "out")
    assert pd.read_parquet(scored.predictions)["patient_id"].isna().tolist() == [True, True]


def test_later_exports_change_and_delete_documents(examples, save):
    def on(day, resource):
        return json.dumps(resource | {"meta": {"lastUpdated": f"2024-03-0{day}T00:00:00Z"}})

    def deleting(*urls):
        entries = [{"request": {"method": "DELETE", "url": url}} for url in urls]
        return {"resourceType": "Bundle", "type": "transaction", "entry": entries}

    monday = [on(1, document(id, attachment("First."))) for id in "abcde"]
    tuesday = [
        on(2, document("a", attachment("Amended."))),
        on(2, document("b", attachment("First."), status="entered-in-error")),
        on(3, document("d", attachment("Restored."))),
        monday[4],
    ]
    save("\n".join(monday), "export/z/DocumentReference.ndjson")
    save("\n".join(tuesday), "export/a/DocumentReference.ndjson")
    gone = deleting("DocumentReference/c", "DocumentReference/d", "Patient/e")
    save(on(2, gone), "export/a/Bundle.ndjson")
    rows, excluded = examples()
    assert {row[0]: row[3] for row in rows} == {
        "a": ["Amended."],
        "d": ["Restored."],
        "e": ["First."],
    }
    assert excluded["entered in error"] == excluded["deleted from the server"] == 1


def test_a_zoned_time_stays_a_time_and_a_partial_date_is_passed_over(examples, save):
    vague = attachment("Seen.")
    vague["attachment"]["creation"] = "2019-03"
    documents = [
        document("a", attachment("Evening."), date="2024-03-01T19:00:00-05:00"),
        document("b", vague, date=None, context={"period": {"start": "2019-03-07"}}),
    ]
    save("\n".join(map(json.dumps, documents)), "export/DocumentReference.ndjson")
    assert [row[2] for row in examples()[0]] == ["2024-03-02 00:00:00", "2019-03-07 23:59:59"]
