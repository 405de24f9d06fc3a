"""Definitions, JATS and mining. The texts are invented, and their pairs model-labelled."""

import io
import tarfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clinray
from clinray import UserError
from clinray.acronyms import corpus, senses
from clinray.acronyms.definitions import find_definitions
from clinray.acronyms.jats import Broken, read_article
from clinray.acronyms.uses import uses_in
from clinray.pipelines import mine


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("A child with cystic fibrosis (CF) coughed.", {"CF": "cystic fibrosis"}),
        ("Had an electrocardiogram (ECG; normal).", {"ECG": "electrocardiogram"}),
        ("We gave two red blood cells (RBCs).", {"RBCs": "red blood cells"}),
        ("Levels of interleukin-6 [IL-6] rose.", {"IL-6": "interleukin-6"}),
        ("It raised 5-hydroxytryptamine (HT).", {"HT": "5-hydroxytryptamine"}),
        ("Their quality of life (QoL, n = 4) fell.", {"QoL": "quality of life"}),
        ("With type 2 diabetes mellitus (DMT2).", {"DMT2": "type 2 diabetes mellitus"}),
        ("A CABG (coronary artery bypass graft).", {"CABG": "coronary artery bypass graft"}),
        ("A test (body mass index, BMI) was done.", {"BMI": "body mass index"}),
        ("Drugs (such as nitric oxide (NO)) help.", {"NO": "nitric oxide"}),
        ("In the mice.\nMultiple sclerosis (MS) is rare.", {"MS": "Multiple sclerosis"}),
        ("As several trials showed (Smith 2004), it fails (Fig. 2).", {}),
        ("It is (a) an aid, in itself (ii) a burden, and in vivo (iv) new.", {}),
        ("The pain persisted (p < 0.05) in nine (n = 9) on oral rehydration (OR 1.5).", {}),
        ("The reagents were bought (Sigma) in Boston (USA).", {}),
    ],
)
def test_definitions(text, pairs):
    assert {found.acronym: found.sense for found in find_definitions(text)} == pairs


@given(st.lists(st.sampled_from([*" ()[],;:.\n-İ1a", "CF", "cystic ", "fibrosis ", "(CF)"])))
def test_any_text_gives_phrases_that_stand_in_it(pieces):
    text = "".join(pieces)
    for acronym, sense, start, end in find_definitions(text):
        assert acronym in text[start:end] and sense in text[start:end]
    assert all(len(use) == 6 for use in uses_in("x", text))


def test_a_context_does_not_give_its_sense_away():
    text = "Blood pressures (BPs) fell. Blood pressure, BPX and heart rate (HR). Then BP was low."
    assert [use[:5] for use in uses_in("7", text)] == [
        ("BP", "Blood pressures", "7", "BP fell. BP, BPX and HR. Then ", " was low."),
        ("HR", "heart rate", "7", "BP fell. Blood pressure, BPX and ", ". Then BP was low."),
    ]


def article(number, body, prologue='<!DOCTYPE article PUBLIC "-//NLM//DTD" "article.dtd">'):
    front = f'<article-meta><article-id pub-id-type="pmc">{number}</article-id></article-meta>'
    cited = "<ref-list><ref>On cited work (CW)</ref></ref-list>"
    return f"{prologue}<article><front>{front}</front><body>{body}</body>{cited}</article>".encode()


def test_an_article_keeps_its_inline_words_and_spacing():
    body = """<sec><title>Aims</title><p>TNF-&alpha; <italic>in
vivo</italic>, CO<sub>2</sub><xref ref-type="bibr">12</xref> too.</p></sec><td>a</td><td>b</td>"""
    assert read_article(article(7, body)) == (
        "PMC7",
        "Aims\nTNF-\N{GREEK SMALL LETTER ALPHA} in vivo, CO2 too.\na\nb\n",
    )


def test_no_entity_is_resolved(save):
    prologue = f'<!DOCTYPE article [<!ENTITY file SYSTEM "{save("hush", "a.txt").as_uri()}">]>'
    assert read_article(article(7, "<p>A&file;B</p>", prologue))[1] == "AB\n"


@pytest.mark.parametrize("xml", [b"", b"<html/>", article(1, "<p>"), article(1, "<b>" * 9999)])
def test_a_broken_article(xml):
    with pytest.raises(Broken):
        read_article(xml)


SPELLINGS = {
    "pulmonary arterial hypertension (PAH)": 5,
    "Pulmonary-arterial hypertension (PAH)": 2,
    "pulmonary arterial hypertention (PAH)": 1,
    "pulmonary arterial hypotension (PAH)": 3,
    "polycyclic aromatic hydrocarbons (PAHs)": 4,
    "rare thing (RT)": 2,
}
INVENTORY = [
    ["PAH", "pulmonary arterial hypertension", 8],
    ["PAH", "polycyclic aromatic hydrocarbons", 4],
    ["PAH", "pulmonary arterial hypotension", 3],
]
TEXTS = [f"Of {text}. So PAH." for text, count in SPELLINGS.items() for _ in range(count)]


@pytest.fixture
def archive(save, monkeypatch):
    monkeypatch.setattr(corpus, "ARTICLES_A_BATCH", 4)
    members = {f"j/{n}.nxml": article(n, f"<p>{text}</p>") for n, text in enumerate(TEXTS)}
    members |= {"j/bad.xml": b"<article>", "j/figure.png": b""}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as packed:
        for name, xml in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(xml)
            packed.addfile(entry, io.BytesIO(xml))
    return save(content.getvalue(), "pmc/a.tar.gz")


def inventory(result):
    return pd.read_csv(result.inventory)[["acronym", "sense", "articles"]].values.tolist()


@pytest.mark.parametrize("ray", [False, True])
def test_mining_merges_spellings_and_counts_an_article_once(archive, save, tmp_path, request, ray):
    if ray:
        request.getfixturevalue("on_ray")
    save(article(0, f"<p>{TEXTS[0]}</p>"), "pmc/again.xml")
    result = clinray.acronyms_mine(archive.parent, tmp_path / "out")
    assert inventory(result) == INVENTORY and (result.articles, result.rejected) == (18, 1)
    first = pd.read_csv(result.inventory).iloc[0]
    assert "hypertention" in first["variants"] and len(first["sources"].split()) == 5
    contexts = pd.read_parquet(tmp_path / "out/contexts")
    assert contexts["sense"].value_counts().to_dict() == {row[1]: row[2] for row in INVENTORY}
    assert set(contexts["before"]) == {"Of PAH. So "}
    assert pd.read_parquet(tmp_path / "out/rejected")["source"].tolist() == [f"{archive}/j/bad.xml"]
    assert not (tmp_path / "out/.found").exists()


def test_a_failed_run_resumes(archive, tmp_path, monkeypatch):
    monkeypatch.setattr("clinray.runtime.files.COARSEST_TICK", 0)
    read = []

    def failing_once(xml):
        read.append(xml)
        return read_article(xml) if len(read) != 10 else 1 / 0

    monkeypatch.setattr(mine, "read_article", failing_once)
    with pytest.raises(ZeroDivisionError):
        clinray.acronyms_mine(archive, tmp_path / "out")
    assert inventory(clinray.acronyms_mine(archive, tmp_path / "out")) == INVENTORY
    assert len(read) == len(TEXTS) + 1 + 2  # only the batch that failed was begun twice


def test_a_truncated_archive_is_refused(archive, tmp_path):
    archive.write_bytes(archive.read_bytes()[:-12])
    with pytest.raises(UserError, match="truncated or damaged"):
        clinray.acronyms_mine(archive, tmp_path / "out")


def test_a_common_sense_is_sampled_and_still_counted(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(senses, "MOST_CONTEXTS", 3)
    result = clinray.acronyms_mine(archive, tmp_path / "out")
    assert inventory(result) == INVENTORY and result.contexts == 9


def test_notes_are_mined_by_patient_and_on_s3(bucket, cli, tmp_path):
    notes = pd.DataFrame({"text": [*TEXTS, *["A rare thing (RT)."] * 3, " "]})
    notes = notes.assign(note_id=notes.index, patient_id=notes.index.map(lambda n: min(n, 16)))
    (bucket / "notes.csv").write_bytes(notes.to_csv(index=False).encode())
    ran = cli("acronyms", "mine", bucket / "notes.csv", "--out", bucket / "mined", "--json")
    assert (ran.json["senses"], ran.json["contexts"], ran.json["rejected"]) == (3, 15, 1)
    few = clinray.acronyms_mine(bucket / "notes.csv", tmp_path / "few", fewest_articles=50)
    assert inventory(few) == [] and pd.read_parquet(tmp_path / "few/contexts").empty

    defined = clinray.acronyms_definitions(bucket / "notes.csv", tmp_path / "defined")
    rows = pd.read_parquet(defined.definitions).set_index("note_id")
    assert rows.loc["11"].tolist() == ["PAHs", "polycyclic aromatic hydrocarbons"]
    assert (defined.found, defined.rejected) == (len(notes) - 1, 1)
