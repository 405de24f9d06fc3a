"""Columns of lists as flat items and lengths, which numpy works on without a loop."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners_of(lengths: np.ndarray) -> np.ndarray:
    """The list that each item is in: [2, 3] gives [0, 0, 1, 1, 1]."""
    return np.repeat(np.arange(len(lengths)), lengths)


def sums_of(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.diff(offsets_of(values)[offsets_of(lengths)])


def keep_items(items: pa.Array, lengths: np.ndarray, kept: np.ndarray) -> pa.Array:
    """The lists again, with only the kept items."""
    return nest(items if kept.all() else items.filter(kept), sums_of(kept, lengths))


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... restarting at each run: [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def members_of(runs: np.ndarray, lengths: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The indices of all items in the chosen runs, run after run."""
    return np.repeat(offsets[runs], lengths[runs]) + positions_within(lengths[runs])


def within_budget(sizes: np.ndarray, budget: float) -> list[np.ndarray]:
    """Indices, in order, in groups that each fit the budget. One too large stands alone."""
    offsets = offsets_of(sizes)
    groups, start = [], 0
    while start < len(sizes):
        end = max(start + 1, int(np.searchsorted(offsets, offsets[start] + budget, "right")) - 1)
        groups.append(np.arange(start, end))
        start = end
    return groups


def within_padded_budget(longest_first: np.ndarray, budget: int) -> list[np.ndarray]:
    """As `within_budget`, where a group is padded to its first. No member doubles in size."""
    groups, start, rising = [], 0, -longest_first
    while start < len(longest_first):
        half_as_long = np.searchsorted(rising, rising[start] / 2)
        end = max(start + 1, min(start + budget // longest_first[start], half_as_long))
        groups.append(np.arange(start, end))
        start = end
    return groups


def unnest(lists: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """A column of lists as its items, and the length of each list."""
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.combine_chunks()
    return lists.flatten(), lists.value_lengths().to_numpy().astype(np.int64)


def nest(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets_of(lengths), items)


def table_of(rows: Sequence[tuple], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
