"""Training and using an expander. The texts are invented, and their senses model-labelled."""

import random
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clinray
from clinray import UserError
from clinray.acronyms.gold import read_gold
from clinray.acronyms.inventories import read_senses
from clinray.acronyms.phrases import Words
from clinray.acronyms.published import published_definitions
from clinray.acronyms.spotting import Lexicon, context
from clinray.acronyms.wordings import reworded, sense_key
from clinray.pipelines.demo import ENCODER
from clinray.registry.store import tracking_uri
from clinray.registry.versions import find_model

TOPICS = {
    ("MS", "multiple sclerosis"): "brain lesions relapse spinal numbness optic nerve weakness",
    ("MS", "mitral stenosis"): "heart valve murmur atrium echo gradient rheumatic cardiac",
    ("OR", "operating room"): "taken surgery surgeon urgent incision draped transferred table",
    ("CHF", "congestive heart failure"): "edema fluid breath diuretic weight swelling lungs salt",
}
CLEAR = {
    "The echo shows a valve gradient and murmur from MS with a large atrium.": "mitral stenosis",
    "A relapse with spinal lesions of MS and optic nerve weakness.": "multiple sclerosis",
}


def sentence(topic, middle, draw):
    words = TOPICS[topic].split()
    return " ".join([*draw.sample(words, 4), middle, *draw.sample(words, 4)]) + "."


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("expander"), random.Random(0)
    texts = [
        f"On {sense} ({acronym}).\n{sentence((acronym, sense), acronym, draw)}"
        + " Give one drug or the other, with food or without."
        for acronym, sense in list(TOPICS) * 60
    ]
    pd.DataFrame({"text": texts}).rename_axis("note_id").to_csv(folder / "texts.csv")
    clinray.acronyms_mine(folder / "texts.csv", folder / "mined")
    return folder / "mined"


@pytest.fixture(scope="module")
def expander(mined):
    (mined.parent / "ours.csv").write_text("Acronym;Sense;Frequency\nhtn;hypertension;0,9\n")
    return clinray.acronyms_train(
        mined,
        "expander",
        senses=mined.parent / "ours.csv",
        notes=mined.parent / "texts.csv",
        set={"encoder": ENCODER, "pairs": 1500, "context_words": 6},
    )


@pytest.fixture(scope="module")
def knowing(mined):
    """On the default encoder as it comes, which knows more English than the tiny one."""
    return clinray.acronyms_train(mined, "knowing", set={"pairs": 0, "context_words": 4})


def expand(model, texts, save, **options):
    file = save(pd.DataFrame({"note_id": range(len(texts)), "text": texts}))
    result = clinray.acronyms_expand(model, file, file.parent / "expanded", **options)
    return pd.read_parquet(result.expansions).sort_values(["note_id", "start"], ignore_index=True)


def test_the_context_decides_and_held_out_articles_are_measured(expander, save):
    assert expand("expander/1", list(CLEAR), save)["sense"].tolist() == list(CLEAR.values())
    assert expander.metrics["mined_accuracy"] > 0.9 and expander.metrics["mined_cases"] > 5
    assert "mitral stenosis" in expander.report.read_text()


@pytest.mark.parametrize("ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_offsets_are_into_the_text_as_it_was_saved(expander, save, request, ray):
    if ray:
        request.getfixturevalue("on_ray")
    text = "  Cafe\u0301 \U0001f600\r\n\r\nHas CHF/htn,\r\nand\xa0MS-related pain."
    found = expand("expander/1", [text, "Nothing here."], save)
    assert [text[a:b] for a, b in zip(found["start"], found["end"], strict=True)] == [
        "CHF",
        "htn",
        "MS",
    ]


def test_a_definition_in_the_note_wins(expander, save):
    text = f"Given morphine sulfate (MS) by a zone nurse (ZN). {next(iter(CLEAR))} Call the ZN."
    found = expand("expander/1", [text], save)
    assert found["sense"].tolist() == ["morphine sulfate", "zone nurse"] * 2
    assert not found["needs_review"].any()
    remarks = expand("expander/1", ["MS (mild symptoms).", "MS (mitral stenosis)."], save)
    assert remarks["needs_review"].tolist() == [True, False]


def test_words_in_capitals_are_left_alone(knowing, save):
    texts = [
        "TAKE WITH FOOD OR MILK",
        "Give one drug OR the other.",
        "Urgent surgery, so taken to the OR and draped.",
    ]
    assert expand("knowing/1", texts, save)[["note_id", "sense"]].values.tolist() == [
        ["2", "operating room"]
    ]


def test_it_abstains_where_no_sense_fits(knowing, save):
    texts = [
        "Edema, fluid in the lungs from CHF and swelling.",
        "Spinal lesions, optic CHF numbness, brain.",
    ]
    found = expand("knowing/1", texts, save)
    assert found["needs_review"].tolist() == [False, True]


def test_only_the_given_senses_are_chosen_and_as_they_are_spelt(expander, save):
    only = save("acronym,sense\nms,Mitral-Stenosis\nms,morphine\nNA,sodium\n", "only.csv")
    found = expand("expander/1", [f"{next(iter(CLEAR))} CHF. Low NA."], save, only_senses=only)
    assert found["sense"].tolist() == ["Mitral-Stenosis", "sodium"]


def test_the_mlflow_model_gives_the_same_rows(expander, save, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    served = mlflow.pyfunc.load_model("models:/expander/1")
    expected = expand("expander/1", list(CLEAR), save)
    pd.testing.assert_frame_equal(served.predict(list(CLEAR)), expected, atol=1e-4)
    assert served.predict(["Nothing here."]).empty


def test_evaluating_on_casis_format(expander, save, cli):
    lines = [
        f"MS|{sense}|MS|{t.index('MS')}|{t.index('MS') + 1}|HPI|{t}" for t, sense in CLEAR.items()
    ]
    lines += ["QQ|quite quiet|QQ|0|1||QQ now | caf\xe9", "MS|GENERAL ENGLISH|Ms.|0|2||Ms. Jones"]
    ran = cli(
        "acronyms",
        "evaluate",
        "expander/1",
        save("\r\n".join(lines).encode("cp1252"), "a.txt"),
        "--json",
    )
    assert (ran.json["uses"], ran.json["unknown"], ran.json["beat_chance"]) == (3, 1, 1)
    assert ran.json["accuracy"] == pytest.approx(2 / 3) and ran.json["by_coverage"]["50%"] == 1


def test_a_task_takes_its_expander_along(expander, labelled, task_file, save, tmp_path, request):
    sick = labelled["heart_failure"].astype(bool)
    middle = np.where(
        sick, "Edema and fluid from CHF with swelling.", "Edema and fluid with swelling."
    )
    notes = save(labelled.assign(text=middle + labelled["text"]))
    trained = clinray.train(task_file("spelt"), notes, set={"expander": "expander@latest"})
    bundle = find_model(f"spelt/{trained.version}", tmp_path).bundle
    assert bundle.manifest.task.expander == "expander/1"
    terms = pd.read_parquet(bundle.folder / "model/terms.parquet")["term"].tolist()
    assert "chf congestive" in terms
    speller = bundle.model().speller
    examples = {"notes": [["Edema and fluid from CHF with swelling."]]}
    assert "CHF (congestive heart failure) with" in str(speller(pa.table(examples))["notes"][0])
    masking = replace(speller, masked=("heart failure",))
    assert masking(pa.table(examples)).to_pydict() == examples
    assert clinray.score(bundle.folder, notes, tmp_path / "scored").scored == len(labelled)
    request.getfixturevalue("on_ray")
    clinray.score(bundle.folder, notes, tmp_path / "on ray")
    here, there = (
        pd.read_parquet(tmp_path / name / "predictions").set_index("example_id")["p_1"].to_dict()
        for name in ("scored", "on ray")
    )
    assert there == pytest.approx(here, abs=1e-6)


def test_one_kind_of_model_is_not_taken_for_the_other(expander, ngram, save, tmp_path):
    with pytest.raises(UserError, match="is an expander"):
        clinray.score("expander/1", save("note_id,text\n1,a\n"), tmp_path / "out")
    with pytest.raises(UserError, match="is a classifier"):
        expand("words/1", ["a"], save)


@pytest.mark.parametrize(
    "changes",
    [
        {"seeds": 2, "folds": 2},
        pytest.param(
            {"kind": "bert", "encoder": ENCODER, "learning_rate": 1e-3, "seeds": 1, "folds": None},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["logistic", "bert"],
)
def test_the_published_classifiers(mined, save, changes):
    name = f"published-{len(changes)}"
    trained = clinray.acronyms_train(mined, name, preset="classe-gator-published", set=changes)
    assert trained.metrics.get("folds_accuracy_mean", trained.metrics["mined_accuracy"]) > 0.9
    assert clinray.promote(name, 1).version == "1"
    only = save("acronym,sense\nMS,morphine\nMS,mitral stenosis\nMS,multiple sclerosis\n", "o.csv")
    found = expand(f"{name}@champion", list(CLEAR), save, only_senses=only)
    assert found["sense"].tolist() == list(CLEAR.values())


def test_a_champion_is_replaced_only_by_one_as_good(expander, mined, save):
    clinray.promote("expander", 1)
    (mined.parent / "none").mkdir()
    few = clinray.acronyms_mine(
        save("note_id,text\n1,A zone nurse (ZN).\n"), mined.parent / "none", fewest_articles=1
    )
    clinray.acronyms_train(few.inventory.parent, "expander", set={"encoder": ENCODER, "pairs": 0})
    gold = pd.DataFrame(
        {"acronym": "MS", "text": list(CLEAR) * 10, "sense": [*CLEAR.values()] * 10}
    )
    with pytest.raises(UserError, match=r"challenger costs 1\.000"):
        clinray.promote("expander", 2, data=save(gold))


def test_the_published_definitions():
    text = "Low birth weight (LBW), quality of life (QL), an enzyme (ZZ) and interleukin (IL-6)."
    found = {d.acronym: d.sense for d in published_definitions(text)}
    assert found == {"LBW": "Low birth weight", "QL": "quality of life"}


def test_a_query_and_the_published_rules(mined, tmp_path):
    options = {"query": ["Valve", "murmur"], "preset": "classe-gator-published"}
    result = clinray.acronyms_mine(mined.parent / "texts.csv", tmp_path, **options)
    assert pd.read_csv(result.inventory)["sense"].tolist() == ["mitral stenosis"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("mean arterial pressure", "Mean arterial blood pressure", True),
        ("intent-to-treat", "intention to treat", True),
        ("volume in one second", "volume in 1 second", True),
        ("physical therapy", "physical therapist", False),
        ("prothrombin", "prothrombin time", False),
        ("small cell cancer", "non-small cell cancer", False),
        ("hepatitis A virus", "hepatitis E virus", False),
        ("ureteral stricture", "urethral stricture", False),
        ("abductor pollicis", "adductor pollicis", False),
        ("aortic valve replacement", "aortic valve regurgitation", False),
        ("inverted T waves", "inverted P waves", False),
        ("protein S deficiency", "protein Z deficiency", False),
        ("protein S deficiency", "protein deficiency", False),
        ("growth factor(s)", "growth factors", True),
    ],
)
def test_wordings_of_one_sense(one, other, same):
    assert reworded(sense_key(one), sense_key(other)) == same


LEXICON = Lexicon(
    acronyms={"it", "ct", "tid", "c_s", "c3", "plan"}, loose={"ct"}, words={"it", "plan"}
)


@pytest.mark.parametrize(
    ("text", "forms"),
    [
        ("Gave IT chemo t.i.d. for C3-C4; it is sent for C&S.", ["IT", "t.i.d.", "C3", "C&S"]),
        ("PLAN: STOP IT AND GET A CT SCAN", ["CT"]),
        ("Two CTs, one ct, at [**CT Hospital**] by _%#CT#%_.", ["CTs", "ct"]),
    ],
)
def test_spotting(text, forms):
    assert [text[spot.start : spot.end] for spot in LEXICON.spots(text)] == forms


@given(st.lists(st.sampled_from([*" .-/&_\n:İ1", "CT", "IT", "t.i.d.", "[**", "**]", "blood"])))
def test_spots_never_overlap_and_phrases_are_where_they_say(pieces):
    text = "".join(pieces)
    edges = [edge for spot in LEXICON.spots(text) for edge in spot[:2]]
    assert edges == sorted(edges)
    for row in Words([text], np.array(["a"])).written_out(["blood"], 100).itertuples():
        assert f"{row.before}blood{row.after}" == text


def test_a_context_hides_marks_and_the_acronym():
    assert (
        context("seen [**Name**] today by the", "nurse _%#NAME#%_ at home", 2)
        == "by the _ nurse at"
    )


def test_faults_in_inventories_and_gold_name_their_row(save):
    assert read_senses(save('acronym,sense,frequency\nNA,sodium,"1,200"\n'))["frequency"][0] == 1200
    with pytest.raises(UserError, match="row 3: the frequency"):
        read_senses(save("acronym,sense,frequency\na,b,1\nc,d,often\n"))
    with pytest.raises(UserError, match="row 2: the acronym is not in the text"):
        read_gold(save("acronym,sense,text\nMS,morphine,nothing\n"))
