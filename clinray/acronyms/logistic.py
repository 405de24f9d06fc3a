"""The published logistic regressions, one for each acronym, over counts of stemmed words."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer
from sklearn.linear_model import LogisticRegression

from clinray.acronyms.choices import NEVER, Choices
from clinray.acronyms.lesson import Lesson, published_training_set
from clinray.acronyms.published import WORD
from clinray.acronyms.settings import LogisticSettings
from clinray.acronyms.spotting import contexts_of
from clinray.acronyms.wordings import stem
from clinray.runtime.files import Location

TERMS = "terms.json"
FEWEST_OWNERS = 5  # a rarer word could identify a patient
TOP_WORDS = 8


class Logistic:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    @staticmethod
    def fit(settings: LogisticSettings, lesson: Lesson, folder: Location) -> Choices:
        rows = published_training_set(lesson, settings.equal_classes, settings.seed)
        contexts = contexts_of(rows, settings.context_words)
        used = pd.DataFrame({"term": list(map(_terms, contexts)), "owner": rows["owner"]})
        owners = used.explode("term").drop_duplicates()["term"].value_counts()
        terms = sorted(owners.index[owners >= FEWEST_OWNERS]) or [""]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / TERMS).write_bytes(json.dumps(terms).encode())

        counts, labels = Logistic(folder).features(contexts), rows["row"].to_numpy()
        weights = sparse.lil_array((len(lesson.senses), len(terms)), dtype=np.float32)
        bias, words = np.full(len(lesson.senses), NEVER), np.full(len(lesson.senses), "", object)
        for own in rows.groupby("acronym").indices.values():
            classes, seen = np.unique(labels[own]), np.unique(counts[own].indices)
            bias[classes] = 0
            if len(classes) < 2 or not len(seen):
                continue
            fitted = LogisticRegression(max_iter=300).fit(counts[own][:, seen], labels[own])
            slopes, intercepts = fitted.coef_, fitted.intercept_
            if len(classes) == 2:  # scikit-learn keeps the second only
                slopes, intercepts = (np.r_[-x, x] / 2 for x in (slopes, intercepts))
            weights[np.ix_(classes, seen)], bias[classes] = slopes, intercepts
            tops = seen[np.argsort(-slopes)[:, :TOP_WORDS]]
            words[classes] = [" ".join(terms[term] for term in top) for top in tops]
        return Choices(lesson.senses.assign(bias=bias, words=words), weights.tocsr())

    @cached_property
    def counter(self) -> Any:
        terms = json.loads((self.folder / TERMS).read_bytes())
        return CountVectorizer(analyzer=_terms, vocabulary=terms, dtype=np.float32)

    def features(self, contexts: Sequence[str]) -> Any:
        return self.counter.transform(contexts)

    def weights_of(self, senses: Sequence[str]) -> None:
        return None


def _terms(text: str) -> list[str]:
    return [stem(word) for word in WORD.findall(text.lower()) if word not in ENGLISH_STOP_WORDS]
