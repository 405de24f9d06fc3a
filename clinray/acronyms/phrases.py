"""What unlabelled text teaches: places where a sense, or any phrase, is written out."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from clinray.acronyms.spotting import HIDDEN, sides
from clinray.acronyms.wordings import sense_key
from clinray.records.lists import owners_of

WORD = re.compile(rf"{HIDDEN}|([^\W_]+)([ \-](?=[^\W_]))?")
LONGEST_NAME, LONGEST_PHRASE = 6, 3  # words
MOST_OF_A_NAME = 30
FEWEST_PATIENTS = 3
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Words:
    """The words of some texts, end to end. A phrase is told by a hash of its words."""

    def __init__(self, texts: Sequence[str], owners: np.ndarray) -> None:
        found = [[word for word in WORD.finditer(text) if word[1]] for text in texts]
        self.texts, self.owners = texts, owners
        self.text_of = owners_of(np.array(list(map(len, found)), int))
        words = [word for text in found for word in text]
        self.spans = np.array([word.span(1) for word in words], int).reshape(-1, 2)
        self.runs_on = np.array([bool(word[2]) for word in words], bool)
        self.codes, self.forms = pd.factorize(pd.Series([word[1] for word in words], dtype=object))
        self.stems = {
            stem: n for n, stem in enumerate(dict.fromkeys(map(sense_key, self.forms)), 1)
        }
        by_form = np.array([self.stems[sense_key(form)] for form in self.forms], np.uint64)
        self.numbers = by_form[self.codes]

    def capitals(self) -> Counter[str]:
        """How often each short word stands in lower case or in capitals."""
        counts = zip(self.forms, np.bincount(self.codes), strict=True)
        return Counter({f: int(n) for f, n in counts if f.isalpha() and not f.istitle()})

    def written_out(self, names: Sequence[str], words: int) -> pd.DataFrame:
        """Places that hold one of `names`, which are keys of senses, and not in capitals alone."""
        hashes = {self._hash(name): name for name in names}
        places = self._phrases(LONGEST_NAME, np.ones(len(self.forms), bool))
        places = places[places["hash"].isin(np.array(list(hashes), np.uint64))]
        shouted = np.array([form.isupper() for form in self.forms], bool)[self.codes]
        places = places[~shouted[places["first"]] | (places["last"] > places["first"])]
        rows = self._rows(_mixed(places).groupby("hash").head(MOST_OF_A_NAME), words)
        return rows.assign(name=rows["hash"].map(hashes)).drop(columns="hash")

    def phrases(self, count: int, words: int) -> pd.DataFrame:
        """Places of phrases that several patients share. A common one comes less often than in
        the text, and a rare one more."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS as SMALL

        telling = [len(f) > 2 and f.isalpha() and f.lower() not in SMALL for f in self.forms]
        places = _mixed(self._phrases(LONGEST_PHRASE, np.array(telling, bool)))
        patients = places.groupby("hash")["owner"].transform("size")
        wanted = places.groupby("hash").cumcount() < patients.clip(upper=50) ** 0.75
        return self._rows(places[wanted & (patients >= FEWEST_PATIENTS)][:count], words).drop(
            columns="hash"
        )

    def _hash(self, name: str) -> int:
        value = 0
        for word in name.split():
            value = (value + self.stems.get(word, len(self.stems) + 1)) * int(MULTIPLIER) % 2**64
        return value

    def _phrases(self, longest: int, allowed: np.ndarray) -> pd.DataFrame:
        first = last = np.flatnonzero(allowed[self.codes])
        hashes, found = np.zeros(len(first), np.uint64), []
        for _ in range(longest):
            hashes = (hashes + self.numbers[last]) * MULTIPLIER
            found.append(pd.DataFrame({"first": first, "last": last, "hash": hashes}))
            goes_on = self.runs_on[last]
            goes_on[goes_on] = allowed[self.codes[last[goes_on] + 1]]
            first, last, hashes = first[goes_on], last[goes_on] + 1, hashes[goes_on]
        places = pd.concat(found, ignore_index=True)
        return places.assign(owner=self.owners[self.text_of[places["first"]]])

    def _rows(self, places: pd.DataFrame, words: int) -> pd.DataFrame:
        rows = []
        for first, last in zip(places["first"], places["last"], strict=True):
            text, start, end = self.texts[self.text_of[first]], *self.spans[[first, last], [0, 1]]
            rows.append((text[start:end].lower(), *sides(text, start, end, words)))
        frame = pd.DataFrame(rows, columns=["name", "before", "after"], dtype="str")
        return frame.assign(owner=places["owner"].to_numpy(), hash=places["hash"].to_numpy())


def _mixed(places: pd.DataFrame) -> pd.DataFrame:
    """In random order, and each phrase once for a patient."""
    return places.sample(frac=1, random_state=0).drop_duplicates(["hash", "owner"])
