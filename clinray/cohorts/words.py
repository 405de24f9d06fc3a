"""Names of drugs and diagnoses, matched as whole words, and ICD codes."""

import re
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import StringConstraints, field_validator, model_validator

from clinray.runtime.settings import Settings

APOSTROPHE = "['\N{RIGHT SINGLE QUOTATION MARK}]"
CODE = re.compile(r"([A-Z0-9]{1,7})(\*|-([A-Z0-9]{3,7}))?")
Words = tuple[Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"\w")], ...]


def words_pattern(words: Sequence[str]) -> str:
    """Any of these as whole words, in any case. `dement*` is any word that starts so."""
    # The longest first, so that "vascular dementia" goes whole.
    return rf"(?i)(?:{'|'.join(map(_one_pattern, sorted(set(words), key=lambda w: (-len(w), w))))})"


def _one_pattern(phrase: str) -> str:
    words = re.split(r"[\s-]+", phrase.strip().rstrip("*"))
    body = r"[\s\p{Z}_-]+".join(map(re.escape, words)).replace("'", APOSTROPHE)
    if phrase.endswith("*"):
        body += r"\w*"
    # A word boundary is known only beside an ASCII letter or digit.
    first, last = (bool(re.match(r"[\w*]", end, re.ASCII)) for end in (phrase[0], phrase[-1]))
    # What is stuck to the word goes with it: a possessive, or a dose as in "morphine2mg".
    stuck = (
        rf"(?:{APOSTROPHE}s|[\d_]\w*)?\b" if phrase[-1].isalpha() or phrase[-1] == "*" else r"\b"
    )
    return r"\b" * first + body + stuck * last


def has_word(texts: pa.Array | pa.ChunkedArray, words: Sequence[str]) -> np.ndarray:
    """For texts that repeat, such as the names of drugs."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    encoded = texts.fill_null("").dictionary_encode()
    found = pc.match_substring_regex(encoded.dictionary, words_pattern(words))
    return found.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


def without_words(texts: pa.Array, words: Sequence[str]) -> pa.Array:
    """The space before a word goes with it. A gap would tell as much as the word did."""
    return pc.replace_substring_regex(texts, f" ?{words_pattern(words)}", "")


class Codes(Settings):
    """Each is a code (`331.0`), a prefix (`F11.2*`) or a range (`30400-30403`)."""

    icd9: tuple[str, ...] = ()
    icd10: tuple[str, ...] = ()

    @field_validator("icd9", "icd10")
    @classmethod
    def _plain(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        plain = tuple(re.sub(r"[.\s]", "", code).upper() for code in codes)
        for code in plain:
            parts = CODE.fullmatch(code)
            if not parts or (len(parts[1]) < 3 and parts[2] != "*"):
                raise ValueError(f"'{code}' is no code, prefix or range. Keep its leading zeros.")
            if parts[3] and (len(parts[3]) != len(parts[1]) or parts[3] < parts[1]):
                raise ValueError(f"the range '{code}' must rise, between codes of one length.")
        return plain

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.icd9 + self.icd10:
            raise ValueError("give codes under icd9, icd10 or both.")
        return self

    def match(self, diagnoses: pa.Table) -> np.ndarray:
        """One string can be a code in both versions, so each list sees only its own."""
        encoded = diagnoses["code"].combine_chunks().dictionary_encode()
        known, versions = encoded.dictionary.to_pylist(), diagnoses["icd_version"].to_numpy()
        found = np.zeros(len(diagnoses), bool)
        for version, rules in ((9, self.icd9), (10, self.icd10)):
            hits = np.array([any(_covers(rule, code) for rule in rules) for code in known], bool)
            found |= (versions == version) & hits[encoded.indices.to_numpy()]
        return found


def _covers(rule: str, code: str) -> bool:
    if rule.endswith("*"):
        return code.startswith(rule[:-1])
    first, _, last = rule.partition("-")
    return len(code) >= len(first) and first <= code[: len(first)] <= last if last else code == rule
