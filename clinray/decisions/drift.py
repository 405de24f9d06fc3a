"""Whether a night's inputs and scores differ from those that the model was made for.

A difference counts if it is both too large for chance and large enough to matter. One patient's
examples resemble each other, so chance is reckoned by patients.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clinray.records.lists import owners_of, unnest
from clinray.runtime.settings import Settings

FALSE_ALARMS = 0.01  # the chance in a night, over all tests
FEWEST_PATIENTS = 10
LEAST_GAP = 0.2  # between two cumulative distributions
LEAST_MOVE = 0.03  # of the mean sketch, squared, as a share of the sketches' variance
QUANTILES = 200
SKETCH_WIDTH = 512
CHARACTERS_SKETCHED = 10_000  # of each note


@dataclass(frozen=True)
class Shift:
    name: str
    size: float
    chance: float
    matters: bool
    told: str


class Spread(Settings):
    """Where sketches lie: their mean, and the traces of their covariance and of its square."""

    mean: list[float]
    variance: float
    squared: float

    @classmethod
    def of(cls, sketches: np.ndarray) -> Self:
        covariance = np.cov(sketches.T)
        return cls(
            mean=sketches.mean(axis=0, dtype=float).round(6).tolist(),
            variance=covariance.trace(),
            squared=(covariance**2).sum(),
        )


class Reference(Settings):
    """A sample of the cohort, as totals that hold no word and no id."""

    patients: int
    sizes: dict[str, list[float]]  # quantiles
    terms: dict[str, Spread]  # by kind of input


def quantiles(values: np.ndarray) -> list[float]:
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return np.quantile(values, shares, method="inverted_cdf").tolist()


def sketch(lists: pa.ChunkedArray, in_words: bool) -> np.ndarray:
    """(examples, SKETCH_WIDTH): which terms each example uses, hashed, at unit length. Numbers
    are no terms, since dates change every night."""
    terms, each = unnest(lists)
    owners = owners_of(each)
    if in_words:
        start = pc.utf8_lower(pc.utf8_slice_codeunits(terms, 0, CHARACTERS_SKETCHED))
        terms, each = unnest(pc.utf8_split_whitespace(start))
        owners = np.repeat(owners, each)
    encoded = terms.dictionary_encode()
    known = encoded.dictionary
    known = pc.replace_substring_regex(known, r"\PL+", "") if in_words else known
    hashes = np.array([zlib.crc32(term.encode()) for term in known.to_pylist()], np.int64)
    used = pc.unique(pa.array(owners << 32 | hashes[encoded.indices.to_numpy()])).to_numpy()
    cells = (used >> 32) * SKETCH_WIDTH + used % SKETCH_WIDTH
    signs = 1 - 2 * (used >> 31 & 1)
    sums = np.bincount(cells, signs, len(lists) * SKETCH_WIDTH).reshape(-1, SKETCH_WIDTH)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1)).astype(np.float32)


def in_values(name: str, usual: np.ndarray, now: np.ndarray, noise: float, what: str) -> Shift:
    """Kolmogorov and Smirnov's test. `noise` is the sum of one over each side's patients."""
    from scipy.special import kolmogorov

    edges = np.r_[usual, now]
    below = [np.searchsorted(np.sort(side), edges, "right") / len(side) for side in (usual, now)]
    gap = float(np.abs(below[0] - below[1]).max())
    means = [f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (now.mean(), usual.mean())]
    told = f"{what} is {means[0]} on average, where {means[1]} is usual"
    return Shift(name, gap, float(kolmogorov(gap / noise**0.5)), gap >= LEAST_GAP, told)


def in_terms(name: str, usual: Spread, now: np.ndarray, noise: float, what: str) -> Shift:
    """The distance between the mean sketches, against Satterthwaite's scaled chi-squared."""
    from scipy.special import chdtrc

    variance, squared = max(usual.variance, 1e-6), max(usual.squared, 1e-12)
    distance = float(((now.mean(axis=0) - usual.mean) ** 2).sum())
    chance = chdtrc(variance**2 / squared, distance * variance / (squared * noise))
    move = max(0, distance / variance - noise)
    return Shift(name, move, float(chance), move >= LEAST_MOVE, f"{what} are unlike the usual")


def alarming(shifts: list[Shift]) -> list[Shift]:
    return [s for s in shifts if s.matters and s.chance < FALSE_ALARMS / len(shifts)]
