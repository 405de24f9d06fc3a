"""TF-IDF of word n-grams into a logistic regression: a model kind, and every report's baseline."""

import json
import re
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse
from scipy.special import softmax

from clinray.encoder.chunks import nest, offsets_of, unnest
from clinray.models.interface import Lesson, Pace
from clinray.models.settings import NgramSettings
from clinray.runtime.errors import UserError
from clinray.runtime.spool import fetch
from clinray.runtime.stages import fan_out

# A decimal stays whole, and so do the one-letter words of "hepatitis B" and "grade 3".
WORD = re.compile(r"\w+(?:\.\d+)?")
TERMS = "terms.parquet"
CONFIG = "ngram.json"


class Ngram:
    pace = Pace(core=5e6)

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = json.loads((folder / CONFIG).read_text())

    @staticmethod
    def fit(settings: NgramSettings, lesson: Lesson, folder: Path) -> None:
        from sklearn.linear_model import LogisticRegression

        terms = _vocabulary(settings, lesson)
        vectorize = partial(_vectorize_block, terms, settings.longest_ngram)
        vectors = pa.concat_tables(fan_out(vectorize, lesson.blocks(), on_ray=lesson.on_ray))
        matrix = _matrix(vectors.sort_by("number"), len(terms))
        fitted = LogisticRegression(C=settings.c, max_iter=1000).fit(matrix, lesson.labels)
        weights, biases = fitted.coef_, fitted.intercept_
        if lesson.n_classes == 2:  # scikit-learn keeps the second class's only
            weights, biases = np.vstack([0 * weights, weights]), np.r_[0, biases]
        folder.mkdir(parents=True)
        by_term = pa.FixedSizeListArray.from_arrays(weights.T.ravel(), lesson.n_classes)
        pq.write_table(terms.append_column("weights", by_term), folder / TERMS)
        config = {"longest_ngram": settings.longest_ngram, "biases": biases.tolist()}
        (folder / CONFIG).write_text(json.dumps(config))

    @cached_property
    def terms(self) -> pa.Table:
        return pq.ParquetFile(self.folder / TERMS).read()

    def prepare(self, examples: pa.Table) -> pa.Table:
        vectors = _vectorize(self.terms, self.config["longest_ngram"], examples)
        return vectors.append_column("tokens_dropped", pa.repeat(0, len(examples)))

    def predict(self, features: pa.Table) -> np.ndarray:
        weights = unnest(self.terms["weights"])[0].to_numpy().reshape(len(self.terms), -1)
        return softmax(_matrix(features, len(self.terms)) @ weights + self.config["biases"], axis=1)


def _ngrams(examples: pa.Table, longest: int) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Every n-gram, and the example that it is in. None spans two notes."""
    notes, notes_each = unnest(examples["notes"])
    by_note = [WORD.findall(note.lower()) for note in notes.to_pylist()]
    words, words_each = unnest(pa.array(by_note, pa.large_list(pa.large_string())))
    note_of_word = np.repeat(np.arange(len(notes)), words_each)
    grams, places, joined = [words], [note_of_word], words
    space = pa.scalar(" ", pa.large_string())
    for extra in range(1, min(longest, len(words))):
        joined = pc.binary_join_element_wise(joined[:-1], words[extra:], space)
        within = note_of_word[extra:] == note_of_word[:-extra]
        grams.append(joined.filter(within))
        places.append(note_of_word[extra:][within])
    example_of_note = np.repeat(np.arange(len(examples)), notes_each)
    return pa.chunked_array(grams), example_of_note[np.concatenate(places)]


def _count_block(longest: int, block: pa.Table) -> pa.Table:
    grams, rows = _ngrams(fetch(block), longest)
    encoded = grams.combine_chunks().dictionary_encode()
    counts = {"term": encoded.dictionary}
    for name, owners in (("examples", rows), ("patients", block["patient"].to_numpy()[rows])):
        uses = sparse.coo_array((np.ones(len(rows), bool), (encoded.indices.to_numpy(), owners)))
        counts[name] = np.diff(uses.tocsr().indptr).astype(np.int64)
    return pa.table(counts)


def _vocabulary(settings: NgramSettings, lesson: Lesson) -> pa.Table:
    """The commonest terms that enough patients share. Buckets share no patient, so counts add."""
    count = partial(_count_block, settings.longest_ngram)
    counted: list[pa.Table] = []
    for counts in fan_out(count, lesson.blocks(), on_ray=lesson.on_ray):
        counted.append(counts)
        if sum(map(len, counted[1:])) > len(counted[0]):
            counted = [_add_up(counted)]
    terms = _add_up(counted).filter(pc.field("patients") >= settings.fewest_patients)
    if not len(terms):
        raise UserError(
            f"No word is shared by {settings.fewest_patients} patients in the training split. "
            "Check that the text column holds the notes, and add more patients."
        )
    terms = terms.sort_by([("patients", "descending"), ("term", "ascending")])
    terms = terms.slice(0, settings.most_terms)
    idf = 1 + np.log((1 + len(lesson.index)) / (1 + terms["examples"].to_numpy()))
    return pa.table({"term": terms["term"], "idf": idf})


def _add_up(counted: list[pa.Table]) -> pa.Table:
    sums = [("examples", "sum"), ("patients", "sum")]
    added = pa.concat_tables(counted).group_by("term").aggregate(sums)
    return added.rename_columns({f"{name}_sum": name for name, _ in sums})


def _vectorize(terms: pa.Table, longest: int, examples: pa.Table) -> pa.Table:
    grams, rows = _ngrams(examples, longest)
    columns = pc.index_in(grams, terms["term"]).fill_null(-1).to_numpy()
    known = columns >= 0
    shape = (len(examples), len(terms))
    counts = sparse.csr_array((np.ones(known.sum()), (rows[known], columns[known])), shape)
    lengths = np.diff(counts.indptr)
    values = (1 + np.log(counts.data)) * terms["idf"].to_numpy()[counts.indices]
    owners = np.repeat(np.arange(len(examples)), lengths)
    values /= np.sqrt(np.bincount(owners, values**2))[owners]
    return pa.table(
        {
            "terms": nest(pa.array(counts.indices, pa.int32()), lengths),
            "values": nest(pa.array(values.astype(np.float32)), lengths),
        }
    )


def _vectorize_block(terms: pa.Table, longest: int, block: pa.Table) -> pa.Table:
    return _vectorize(terms, longest, fetch(block)).append_column("number", block["number"])


def _matrix(vectors: pa.Table, n_terms: int) -> sparse.csr_matrix:
    (terms, lengths), (values, _) = unnest(vectors["terms"]), unnest(vectors["values"])
    parts = values.to_numpy().astype(np.float64), terms.to_numpy(), offsets_of(lengths)
    return sparse.csr_matrix(parts, (len(vectors), n_terms))
