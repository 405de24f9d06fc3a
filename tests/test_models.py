import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from clinray.cohorts.inputs import LIST
from clinray.cohorts.labels import Targets
from clinray.encoder.chunks import Chunker
from clinray.models.interface import Lesson
from clinray.models.settings import MlpSettings, NgramSettings, SvmSettings
from clinray.models.sparse import Sparse
from clinray.models.terms import WORD, vectorize
from clinray.models.tokens import LATEST, Tokens
from clinray.registry.versions import find_model
from clinray.runtime.spool import stow

FILLER = "The wound is clean and dry. No known drug allergies. "


def examples(*notes):
    return pa.table({"notes": pa.array(notes, LIST)})


def predict(model, *notes):
    return model.predict(model.prepare(examples(*notes)))[:, 0]


@pytest.fixture
def deep(hierarchical, tmp_path):
    return find_model("deep@champion", tmp_path).bundle.model()


def test_evidence_at_the_end_of_a_10000_token_note_changes_the_result(deep):
    endings = ["Admitted with heart failure.", "There is no evidence of heart failure."]
    notes = [[FILLER * 850 + ending] for ending in endings]
    features = deep.prepare(examples(*notes))
    assert min(features["tokens"].to_pylist()) > 10_000
    assert features["tokens_dropped"].to_pylist() == [0, 0]
    stated, denied = deep.predict(features)[:, 0, 1]
    assert stated > 0.5 > denied


def test_an_examples_result_does_not_depend_on_its_batch(deep):
    batch = [["Fluid overload."], [FILLER * 90, "Stable.", FILLER], ["Well."], [FILLER, "Worse."]]
    alone = np.concatenate([predict(deep, notes) for notes in batch])
    rounding = 5e-3 if torch.cuda.is_available() else 1e-5
    assert predict(deep, *batch) == pytest.approx(alone, abs=rounding)
    assert len(np.unique(alone[:, 1].round(5))) == len(batch)


def test_notes_beyond_the_latest_are_dropped_and_counted(tiny_encoder):
    notes = ["very old pain", "old pain", *["fine"] * LATEST["notes"]]
    features = Tokens(Chunker.load(tiny_encoder), {})(examples(notes, ["fine"])).to_pydict()
    assert features["tokens_dropped"] == [5, 0]
    assert features["notes"][0] == features["notes"][1] * LATEST["notes"]


def fit_ngram(texts, patients, labels, folder, settings=None):
    """In two buckets, as a large table would be."""
    index = pd.DataFrame({"patient": patients, "text": texts})
    buckets = index.groupby(pd.factorize(index["patient"])[0] % 2)
    places = pd.concat(
        pa.table(stow(examples(*[[t] for t in rows["text"]]), folder))
        .to_pandas()
        .set_axis(rows.index)
        for _, rows in buckets
    )
    lesson = Lesson(
        index.join(places),
        labels[:, None],
        Targets(("y",), tuple(map(str, np.unique(labels))), False),
        ("notes",),
        False,
        folder,
    )
    Sparse.fit(settings or NgramSettings(), lesson, folder / "model")
    return Sparse(folder / "model")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_ngram_model_equals_scikit_learns_pipeline(labelled, tmp_path, n_classes):
    texts = labelled["text"].tolist()
    labels = labelled["heart_failure"].to_numpy() + (np.arange(len(texts)) % 3 == 0) * (
        n_classes - 2
    )
    model = fit_ngram(texts, labelled["note_id"], labels, tmp_path)
    tfidf = TfidfVectorizer(
        token_pattern=WORD.pattern, ngram_range=(1, 2), min_df=5, sublinear_tf=True
    )
    theirs = LogisticRegression(C=10, max_iter=1000).fit(tfidf.fit_transform(texts), labels)
    new = [*texts[:20], "zzz", "Heart"]
    expected = theirs.predict_proba(tfidf.transform(new))
    assert predict(model, *[[text] for text in new]) == pytest.approx(expected, abs=5e-3)


def test_the_vocabulary_has_only_terms_that_several_patients_share(labelled, tmp_path):
    patients = labelled["patient_id"].mask(labelled.index < 50, "frequent flyer")
    texts = labelled["text"] + np.where(labelled.index < 50, " Mr Quixote", "")
    model = fit_ngram(texts, patients, labelled["heart_failure"].to_numpy(), tmp_path)
    terms = model.terms["term"].to_pylist()
    assert "heart failure" in terms
    assert not any("quixote" in term for term in terms)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_svm_and_the_perceptron_predict_as_scikit_learn_does(labelled, tmp_path):
    texts, labels = labelled["text"][:300], labelled["heart_failure"].to_numpy()[:300]
    words = {"longest_ngram": 1, "stem": True, "drop_stop_words": True}
    patients, notes = labelled["note_id"][:300], [[text] for text in texts]
    mlp = fit_ngram(texts, patients, labels, tmp_path / "a", MlpSettings(epochs=4, **words))
    svm = fit_ngram(texts, patients, labels, tmp_path / "b", SvmSettings(**words))
    terms = svm.terms["term"].to_pylist()
    assert "failur" in terms and "the" not in terms and len(mlp.layers[0]) == 6
    matrix = vectorize(svm.settings, svm.terms, examples(*notes)).toarray().astype(np.float32)
    theirs = MLPClassifier(MlpSettings().hidden, batch_size=32, max_iter=4, random_state=0)
    expected = theirs.fit(matrix, labels).predict_proba(matrix)
    assert predict(mlp, *notes) == pytest.approx(expected, abs=0.02)
    margins = LinearSVC(random_state=0).fit(matrix, labels).decision_function(matrix)
    assert np.diff(np.log(predict(svm, *notes))).ravel() == pytest.approx(margins, abs=0.01)
