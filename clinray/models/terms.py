"""Examples as counts of terms: word n-grams of the notes, names of events, and static values."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from clinray.models.interface import Lesson
from clinray.models.settings import TermSettings
from clinray.records.lists import owners_of, table_of, unnest
from clinray.records.schemas import TEXT
from clinray.runtime.files import Location
from clinray.runtime.spool import fetch, parts_of, stow
from clinray.runtime.stages import fan_out

# A decimal stays whole, and so do the one-letter words of "hepatitis B" and "grade 3".
WORD = re.compile(r"\w+(?:\.\d+)?")
SHARES = 8  # of the terms, by their length, so that several workers add up their counts
COUNTS = pa.schema([("term", TEXT), ("examples", pa.int64()), ("patients", pa.int64())])
PLACES = pa.schema([("part", TEXT), ("share", pa.int64())])


def learn_terms(settings: TermSettings, lesson: Lesson, kind: str) -> pa.Table:
    """The commonest terms of one kind of input that enough patients share: `term` and `idf`."""
    count = partial(_count_block, settings, kind, lesson.work / "counts")
    counted = fan_out(count, lesson.blocks(), on_ray=lesson.on_ray)
    places = pa.concat_tables([PLACES.empty_table(), *counted])
    shares = [places.filter(pc.field("share") == share) for share in range(SHARES)]
    best = fan_out(
        partial(_best_of_share, settings), list(filter(len, shares)), on_ray=lesson.on_ray
    )
    terms = _commonest(settings, pa.concat_tables([COUNTS.empty_table(), *best]))
    idf = 1 + np.log((1 + len(lesson.index)) / (1 + terms["examples"].to_numpy()))
    return pa.table({"kind": pa.repeat(kind, len(terms)), "term": terms["term"], "idf": idf})


def vectorize(settings: TermSettings, terms: pa.Table, examples: pa.Table) -> sparse.csr_array:
    """A column for each of `terms`. Kinds are scaled apart, or a long note would drown the rest."""
    kinds = terms["kind"].unique().to_pylist()
    parts = [_vectorize(settings, terms.filter(pc.field("kind") == k), examples, k) for k in kinds]
    return sparse.hstack(parts, "csr")


def _vectorize(
    settings: TermSettings, terms: pa.Table, examples: pa.Table, kind: str
) -> sparse.csr_array:
    used, rows = _terms_in(settings, examples, kind)
    columns = pc.index_in(used, terms["term"]).fill_null(-1).to_numpy()
    known = columns >= 0
    shape = (len(examples), len(terms))
    counts = sparse.csr_array((np.ones(known.sum()), (rows[known], columns[known])), shape)
    if settings.weighting == "binary":
        return counts.sign()
    values = (1 + np.log(counts.data)) * terms["idf"].to_numpy()[counts.indices]
    owners = owners_of(np.diff(counts.indptr))
    counts.data = values / np.sqrt(np.bincount(owners, values**2))[owners]
    return counts


def _terms_in(
    settings: TermSettings, examples: pa.Table, kind: str
) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Every use of a term, and the example that it is in. No n-gram spans two notes."""
    items, items_each = unnest(examples[kind])
    if kind != "notes":
        return pa.chunked_array([items]), owners_of(items_each)
    words, note_of_word = _words(settings, items)
    grams, places, joined = [words], [note_of_word], words
    for extra in range(1, min(settings.longest_ngram, len(words))):
        joined = pc.binary_join_element_wise(joined[:-1], words[extra:], pa.scalar(" ", TEXT))
        within = note_of_word[extra:] == note_of_word[:-extra]
        grams.append(joined.filter(within))
        places.append(note_of_word[extra:][within])
    return pa.chunked_array(grams), owners_of(items_each)[np.concatenate(places)]


def _words(settings: TermSettings, notes: pa.Array) -> tuple[pa.Array, np.ndarray]:
    by_note = [WORD.findall(note.lower()) for note in notes.to_pylist()]
    words, words_each = unnest(pa.array(by_note, pa.large_list(TEXT)))
    owners = owners_of(words_each)
    if settings.drop_stop_words:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        kept = pc.invert(pc.is_in(words, pa.array(ENGLISH_STOP_WORDS, TEXT)))
        words, owners = words.filter(kept), owners[kept.to_numpy(zero_copy_only=False)]
    if settings.stem:
        from snowballstemmer import stemmer

        encoded = words.dictionary_encode()
        stems = stemmer("porter").stemWords(encoded.dictionary.to_pylist())
        words = pa.array(stems, TEXT).take(encoded.indices)
    return words, owners


def _count_block(settings: TermSettings, kind: str, folder: Location, block: pa.Table) -> pa.Table:
    """Returns the `part` that holds the counts of each `share` of the terms."""
    used, rows = _terms_in(settings, fetch(block), kind)
    encoded = used.combine_chunks().dictionary_encode()
    columns = [encoded.dictionary]
    for owners in (rows, block["patient"].to_numpy()[rows]):
        shape = (len(encoded.dictionary), owners.max(initial=0) + 1)
        uses = sparse.csr_array(
            (np.ones(len(rows), bool), (encoded.indices.to_numpy(), owners)), shape
        )
        columns.append(np.diff(uses.indptr))
    counts = pa.table(columns, schema=COUNTS)
    shares = pc.binary_length(encoded.dictionary).to_numpy() % SHARES
    places = [(stow(counts.filter(shares == n), folder)["part"][0].as_py(), n) for n in set(shares)]
    return table_of(places, PLACES)


def _best_of_share(settings: TermSettings, places: pa.Table) -> pa.Table:
    """Buckets share no patient, so their counts add up."""
    counted: list[pa.Table] = []
    for counts in parts_of(places):
        counted.append(counts)
        if sum(map(len, counted[1:])) > len(counted[0]):
            counted = [_add_up(counted)]
    return _commonest(settings, _add_up(counted))


def _add_up(counted: list[pa.Table]) -> pa.Table:
    sums = [("examples", "sum"), ("patients", "sum")]
    return pa.concat_tables(counted).group_by("term").aggregate(sums).rename_columns(COUNTS.names)


def _commonest(settings: TermSettings, counts: pa.Table) -> pa.Table:
    shared = counts.filter(pc.field("patients") >= settings.fewest_patients)
    in_order = shared.sort_by([("patients", "descending"), ("term", "ascending")])
    return in_order.slice(0, settings.most_terms)
