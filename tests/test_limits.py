"""Input past a stated limit is refused quickly, and damaged input is never a traceback."""

import gzip
import io
import json
import os
import random
import subprocess
import sys
import tarfile
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from isal import igzip

import clinray
from clinray import UserError
from clinray.acronyms import corpus
from clinray.acronyms.definitions import find_definitions
from clinray.acronyms.gold import read_gold
from clinray.acronyms.inventories import read_senses
from clinray.acronyms.jats import Broken, read_article
from clinray.acronyms.spotting import Lexicon
from clinray.concepts.assertion import assertion_at, premises_of
from clinray.concepts.extraction import by_rules
from clinray.concepts.lists import Concept, read_concepts
from clinray.concepts.mentions import mentions
from clinray.concepts.sentences import sentences_of
from clinray.records.columns import Wanted
from clinray.records.sheets import sheet_bytes
from clinray.records.tables import read_whole
from clinray.tasks.files import load_task

UNDER_A_CAP = """
import resource, sys, clinray
from clinray.tasks.files import load_task
resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40,) * 2)
for n, file in enumerate(sys.argv[1:]):
    try:
        load_task(file) if file.endswith("yaml") else clinray.acronyms_mine(file, f"{file}-out")
    except clinray.UserError as error:
        print(str(error).replace("\\n", " ")[:400])
"""
ENDLESS = igzip.compress(b"a" * 2**24) * 300  # five gigabytes


def header(name, size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT))


def test_past_the_limits_under_a_cap_on_memory_and_time(save):
    laughs = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
    aliases = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 10}]\n" for n in range(1, 12))
    cases = {
        "line.csv.gz": (gzip.compress(b"note_id,text\n1,") + ENDLESS, "a line over"),
        "cell.csv": (b'note_id,text\n1,"' + b"word\n" * 3_000_000, "a cell is over"),
        "deep.jsonl": (b'{"note_id": 1, "text": ' + b"[" * 100_000, "not a whole JSON"),
        "deep.xml": (b"<article>" + b"<p>" * 100_000, "nested too deeply"),
        "laughs.xml": (f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a>&e11;</a>', "no article"),
        "name.tar.gz": (header("a", 2**32, tarfile.GNUTYPE_LONGNAME) + ENDLESS, "damaged"),
        "article.tar.gz": (header("a.xml", 300 * 2**24) + ENDLESS, "over 50 MB"),
        "deep.yaml": ("name: " + "[" * 5000, "YAML"),
        "laughs.yaml": (f"a0: &a0 ha\n{aliases}", "unknown key"),
    }
    files = [save(content, name) for name, (content, _) in cases.items()]
    ran = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *files], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-1000:]
    for line, (_, cause) in zip(ran.stdout.splitlines(), cases.values(), strict=True):
        assert cause in line


def test_too_many_members(save, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MOST_MEMBERS", 2)
    with pytest.raises(UserError, match="over 2 members"):
        clinray.acronyms_mine(save(header("a.png", 0) * 3, "a.tar.gz"), tmp_path / "out")


@pytest.mark.parametrize("piece", ["1 2\n", "(", "no fever, ", " ", "a", "a.", "A:\n", "\n", "[**"])
def test_a_long_odd_note_is_read_to_its_end(piece):
    """Quadratic work here would outlast the test's time limit."""
    note, fever = (
        piece * (500_000 // len(piece)) + ".\n\nHas cystic fibrosis (CF).",
        Concept(statement="fever"),
    )
    texts = {note[s.start : s.end] for s in sentences_of(note)}
    assert "Has cystic fibrosis (CF)." in texts
    for text in texts:
        premises_of(text)
        assert all(assertion_at(text, *span) for span in mentions(text, fever))
    assert [found.acronym for found in find_definitions(note)] == ["CF"]
    assert len(list(Lexicon(acronyms={"cf"}).spots(note))) == 1


def samples():
    rows = pd.DataFrame(
        {"note_id": ["1", "2"], "acronym": "MS", "sense": "a sense", "concept": ["x", "y"]}
    ).assign(text='Has "MS",\nstill.', frequency=1, start=5, end=7)
    document = {
        "resourceType": "DocumentReference",
        "id": "1",
        "subject": {"reference": "Patient/1"},
        "date": "2020-01-02T03:04:05Z",
        "content": [
            {"attachment": {"contentType": "text/html", "data": b64encode(b"<p>Well</p>").decode()}}
        ],
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as packed:
        entry = tarfile.TarInfo("a" * 120 + ".xml")
        entry.size = len(ARTICLE)
        packed.addfile(entry, io.BytesIO(ARTICLE))
    return {
        "a.csv": rows.to_csv(index=False).encode(),
        "a.jsonl": rows.to_json(orient="records", lines=True).encode(),
        "a.parquet": rows.to_parquet(),
        "a.xlsx": sheet_bytes(rows, Path("a.xlsx")),
        "a.txt": b"MS|a sense|MS|4|5|HPI|Has MS. Signs include a and b.\n",
        "a.yaml": b"name: a\nlabel: {column: b}\n"
        b"model: {kind: concepts, concepts: c, judge: {url: 'http://[::1]:1', model: m}}\n"
        b"costs: {review: 1}\n",
        "a.xml": ARTICLE,
        "a.tar": archive.getvalue()[:2560],
        "DocumentReference.ndjson": json.dumps(document).encode(),
    }


ARTICLE = b"<article><body><p>A &amp; <xref ref-type='bibr'>1</xref></p></body></article>"
TABLES = [
    lambda file: read_whole(file, Wanted(("note_id", "text"))),
    lambda file: read_concepts(str(file)),
    read_senses,
    read_gold,
]


def damaged(content, draw):
    content = bytearray(content)
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(len(content) + 1)
        odd = draw.choice(
            [b"", b'"', b"\n", b",", b"\0", b"\xff", b"[", b"{", b"<", b"9" * 30, b"-", b"|"]
        )
        content[at : at + draw.choice([0, 1, 1, 8])] = (
            odd if draw.random() < 0.7 else draw.randbytes(1)
        )
    return bytes(content)


@pytest.mark.parametrize("name", samples())
def test_fuzzing(name, save, tmp_path):
    """FUZZ sets how many damaged copies of each format are tried."""
    draw, outcomes = random.Random(name), Counter()
    readers = {
        "a.txt": [read_gold, lambda file: list(by_rules(file.read_text("latin1")))],
        "a.yaml": [load_task],
        "a.xml": [lambda file: read_article(file.read_bytes())],
        "a.tar": [
            lambda file: list(corpus._members(save(gzip.compress(file.read_bytes()), "a.tgz")))
        ],
        "DocumentReference.ndjson": [lambda file: clinray.ingest(file, tmp_path / "records")],
    }.get(name, TABLES)
    whole = samples()[name]
    for content in [whole, *(damaged(whole, draw) for _ in range(int(os.environ.get("FUZZ", 30))))]:
        for read in readers:
            outcomes["tried"] += 1
            with suppress(UserError, Broken):
                read(save(content, name))
                outcomes["read"] += 1
    assert 0 < outcomes["read"] < outcomes["tried"]
