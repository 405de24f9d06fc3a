"""The chunk vectors of recently scored examples, so that one with a new note encodes only that.

Under a fingerprint of the weights there is a folder for each day. Workers stow vectors there, and
the driver lists where each example's lie. A vector is used only if its chunk's tokens match.
"""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.runtime.files import (
    Location,
    files_under,
    open_parquet,
    parquet_bytes,
    publish,
    side_by_side,
)
from clinray.runtime.spool import fetch, stow
from clinray.runtime.storage import shared

KEPT_FOR = timedelta(days=60)
PLACE = ["vectors_part", "vectors_offset"]
LIST = ".places.parquet"
UNREADABLE = (OSError, pa.ArrowException)  # it is only a cache


@dataclass(frozen=True)
class VectorCache:
    today: Location

    @classmethod
    def of(cls, weights: str) -> "VectorCache":
        return cls(shared("vectors") / weights / _day(timedelta()))

    def look_up(self, index: pd.DataFrame) -> pd.DataFrame:
        """`index`, with the place of each example's latest vectors, or an empty part. What has
        expired, of any weights, is removed on the way."""
        root, oldest = self.today.parent.parent, _day(KEPT_FOR)
        files = files_under(root, lambda name: not name.startswith("."))
        expired = {name for name in files if name.split("/")[1] < oldest}
        side_by_side(lambda name: (root / name).unlink(missing_ok=True), expired)
        kept = (root / name for name in files if name.endswith(LIST) and name not in expired)
        lists = [file for file in kept if file.parent.parent == self.today.parent]
        owners = _owners(index)
        wanted = pc.field("owner").isin(owners)
        found = [rows for rows in side_by_side(lambda f: _listed(f, wanted), lists) if len(rows)]
        if not found:
            return index.assign(vectors_part="", vectors_offset=0)
        latest = pd.concat(found).drop_duplicates("owner", keep="last").set_index("owner")
        places = latest.reindex(owners).set_axis(index.index)
        return index.join(places.fillna({PLACE[0]: "", PLACE[1]: 0}).astype({PLACE[1]: int}))

    def recall(self, block: pa.Table) -> pa.Table | None:
        places = block.select(PLACE).rename_columns(["part", "offset"])
        places = places.filter(pc.field("part") != "")
        with suppress(*UNREADABLE):
            return fetch(places) if len(places) else None
        return None

    def keep(self, vectors: pa.Table) -> dict[str, pa.Array]:
        places = stow(vectors.select(["keys", "vectors"]), self.today)
        return dict(zip(PLACE, places.values(), strict=True))

    @contextmanager
    def listing(self) -> Iterator[Callable[[pd.DataFrame], None]]:
        """Yields a function that takes rows with their new places."""
        kept: list[pd.DataFrame] = []
        try:
            yield lambda rows: kept.append(rows[PLACE].assign(owner=_owners(rows)))
        finally:
            if kept:
                table = pa.Table.from_pandas(pd.concat(kept), preserve_index=False)
                name = f"{time.time_ns()}-{uuid.uuid4().hex}{LIST}"
                publish(self.today / name, parquet_bytes(table))


def _day(ago: timedelta) -> str:
    return (datetime.now(UTC) - ago).date().isoformat()


def _owners(index: pd.DataFrame) -> list[bytes]:
    return [hashlib.sha256(name.encode()).digest()[:8] for name in index["example_id"]]


def _listed(file: Location, wanted: pc.Expression) -> pd.DataFrame:
    with suppress(*UNREADABLE):
        return open_parquet(file).read().filter(wanted).to_pandas()
    return pd.DataFrame()
