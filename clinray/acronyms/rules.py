"""How to mine: by our rules or the published ones, and from which articles."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from clinray.acronyms import published
from clinray.acronyms.definitions import find_definitions
from clinray.acronyms.senses import MOST_CONTEXTS
from clinray.acronyms.settings import known_preset
from clinray.acronyms.uses import Use, uses_in
from clinray.runtime.errors import UserError

FEWEST_ARTICLES = 3


@dataclass(frozen=True)
class Rules:
    as_published: bool
    query: tuple[str, ...]
    fewest_articles: int

    @classmethod
    def of(cls, preset: str | None, query: str | Sequence[str], fewest: int | None) -> Self:
        as_published = bool(preset and known_preset(preset))
        if fewest is None:
            fewest = published.FEWEST_ARTICLES if as_published else FEWEST_ARTICLES
        if not 1 <= fewest <= MOST_CONTEXTS:
            raise UserError(f"--fewest-articles is from 1 to {MOST_CONTEXTS}. Change it.")
        words = [query] if isinstance(query, str) else query
        return cls(as_published, tuple(word.strip().lower() for word in words), fewest)

    @property
    def fingerprint(self) -> str:
        """Of what decides a batch's findings."""
        return hashlib.sha256(repr([self.as_published, self.query]).encode()).hexdigest()[:16]

    def uses_in(self, article: str, text: str) -> Iterator[Use]:
        if self.query and not all(map(text.lower().__contains__, self.query)):
            return iter(())
        finder = published.published_definitions if self.as_published else find_definitions
        return uses_in(article, text, finder)

    def commonest(self, spellings: pa.Table) -> pa.Table:
        if not self.as_published:
            return spellings
        totals = spellings.group_by("acronym").aggregate([("count", "sum")])
        totals = totals.sort_by([("count_sum", "descending"), ("acronym", "ascending")])
        kept = totals["acronym"][: published.MOST_ACRONYMS]
        return spellings.filter(pc.is_in(spellings["acronym"], kept.combine_chunks()))
