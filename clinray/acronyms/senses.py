"""From the ways that articles write a long form to senses, and a sample of each one's uses."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.acronyms.wordings import alike, reworded, sense_key

WRITTEN = ["acronym", "sense"]
MOST_COMPARED = 50  # of an acronym's commonest senses
MOST_SPELLINGS = 4_000_000
MOST_CONTEXTS = 150
VARIANTS_SHOWN = 10


def count_spellings(parts: Iterable[pa.Table]) -> pa.Table:
    """`acronym`, `sense` and `count`. Past MOST_SPELLINGS the rarest go, to bound memory."""
    counted: list[pa.Table] = []
    for part in parts:
        counted.append(part.select(WRITTEN).append_column("count", pa.repeat(1, len(part))))
        if sum(map(len, counted[1:])) > max(len(counted[0]), 100_000):
            total = _added_up(counted)
            if len(total) > MOST_SPELLINGS:
                total = total.sort_by([("count", "descending")])[: MOST_SPELLINGS // 2]
            counted = [total]
    return _added_up(counted)


def merge_spellings(spellings: pa.Table, fewest: int, strictly: bool) -> pd.DataFrame:
    """The spellings of the senses that reach `fewest` uses, commonest first, each with its
    sense's `number`."""
    rows = spellings.to_pandas()
    rows = rows[rows.groupby("acronym")["count"].transform("sum") >= fewest]
    rows = rows.sort_values(["count", *WRITTEN], ascending=[False, True, True])
    rows = rows.assign(number=sense_numbers(rows.assign(strict=strictly)))
    return rows[rows.groupby("number")["count"].transform("sum") >= fewest]


def sense_numbers(rows: pd.DataFrame) -> np.ndarray:
    """The same number for the wordings of one `sense` of an `acronym`. One with a lower `count`
    joins one with a higher. If it is `strict`, they may differ only in spelling."""
    keys = list(zip(rows["acronym"], map(sense_key, rows["sense"]), strict=True))
    strict = set(compress(keys, rows["strict"]))
    totals = Counter[tuple[str, str]]()
    for key, count in zip(keys, rows["count"], strict=True):
        totals[key] += count
    heads: dict[str, list[str]] = defaultdict(list)
    numbers: dict[tuple[str, str], int] = {}
    for (acronym, sense), _ in totals.most_common():
        same = alike if (acronym, sense) in strict else reworded
        head = next((h for h in heads[acronym][:MOST_COMPARED] if same(h, sense)), None)
        numbers[acronym, sense] = len(numbers) if head is None else numbers[acronym, head]
        if head is None:
            heads[acronym].append(sense)
    return np.array([numbers[key] for key in keys], np.int64)


def sample_uses(parts: Iterable[pa.Table], spellings: pd.DataFrame) -> pd.DataFrame:
    """Of each sense, the uses with the least `luck`: their `number`, `part` and `row`. An article
    that comes twice has the same luck, and counts once."""
    known = _keys(pa.Table.from_pandas(spellings[WRITTEN]))
    numbers, chosen = spellings["number"].to_numpy(), pd.DataFrame()
    waiting: list[pa.Table] = []

    def choose() -> pd.DataFrame:
        uses = pa.concat_tables(waiting)
        waiting.clear()
        places = pc.index_in(uses["key"], known).fill_null(-1).to_numpy()
        rows = uses.drop_columns("key").filter(places >= 0).to_pandas()
        rows = pd.concat([chosen, rows.assign(number=numbers[places[places >= 0]])])
        rows = rows.sort_values(["number", "luck"]).drop_duplicates(["number", "luck"])
        return rows.groupby("number").head(MOST_CONTEXTS)

    size = 0
    for place, part in enumerate(parts):
        if size > max(len(chosen), len(known), 100_000):
            chosen, size = choose(), 0
        where = {"part": pa.repeat(place, len(part)), "row": pa.arange(0, len(part))}
        waiting.append(pa.table({"key": _keys(part), "luck": part["luck"], **where}))
        size += len(part)
    return choose()


def inventory(spellings: pd.DataFrame, sample: pd.DataFrame, fewest: int) -> pd.DataFrame:
    """A row for each sense by its number, under its commonest spelling."""
    by_sense = spellings.groupby("number")
    rows = by_sense[WRITTEN].first()
    others = spellings[by_sense.cumcount().between(1, VARIANTS_SHOWN)]
    contexts = sample.groupby("number").size()
    rows = rows.assign(
        articles=by_sense["count"].sum().where(contexts == MOST_CONTEXTS, contexts),
        variants=others.groupby("number")["sense"].agg(" | ".join).astype("str"),
    )
    rows = rows[rows["articles"] >= fewest]
    return rows.sort_values(["acronym", "articles", "sense"], ascending=[True, False, True])


def _keys(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in WRITTEN), "\n")


def _added_up(counted: list[pa.Table]) -> pa.Table:
    sums = (
        pa.concat_tables(counted).group_by(WRITTEN, use_threads=False).aggregate([("count", "sum")])
    )
    return sums.rename_columns({"count_sum": "count"})
