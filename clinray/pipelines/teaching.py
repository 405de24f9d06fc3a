"""Gathering an expander's material from the user's notes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.acronyms.material import Inventory, Material, harvest_from, uses_among
from clinray.acronyms.settings import ExpanderSettings, SharedSettings
from clinray.cohorts.splits import draw, patients_of
from clinray.encoder.chunks import Chunker
from clinray.encoder.pretrained import import_encoder
from clinray.pipelines.notes import in_blocks, read_notes, texts_of
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike
from clinray.runtime.spool import places_of
from clinray.runtime.stages import fan_out, worth_ray

CHARACTERS_A_SECOND = 1_000_000


def gather_material(
    settings: ExpanderSettings,
    mined: Location,
    inventories: Sequence[PathLike],
    sources: Sequence[PathLike],
    columns: Mapping[str, str] | None,
    work: Location,
) -> Material:
    inventory, width = Inventory.read(settings, mined, inventories), settings.context_words
    blocks = _blocks_of_notes(sources, columns, settings.most_characters, work)
    size = sum(block["characters"].to_numpy().sum() for block in blocks)
    on_ray = worth_ray(size / CHARACTERS_A_SECOND, aside=True)

    def over_notes(stage: Callable[[pd.DataFrame], pa.Table]) -> list[pa.Table]:
        return list(fan_out(partial(_on_texts, stage), blocks, on_ray=on_ray))

    pairs = settings.pairs if isinstance(settings, SharedSettings) else 0
    reap = partial(harvest_from, inventory.wanted, width, pairs / max(size, 1))
    # Articles teach the ways of notes less well, so their phrases only fill up.
    harvests = [*over_notes(reap), reap(inventory.passages, 0 if blocks else pairs)]
    harvest = pa.concat_tables(harvests).to_pandas()
    lexicon = inventory.lexicon(harvest, _knows(settings, work))
    uses = over_notes(partial(uses_among, lexicon, width))
    return inventory.material(harvest, lexicon, uses, work)


def _blocks_of_notes(
    sources: Sequence[PathLike], columns: Mapping[str, str] | None, most: int, work: Location
) -> list[pa.Table]:
    """Each source has an equal claim, and what a small one leaves goes to the others."""
    indexes = [read_notes(data, work / f"notes-{n}", columns)[0] for n, data in enumerate(sources)]
    for data, notes in zip(sources, indexes, strict=True):
        if notes.empty:
            raise UserError(f"{data} has no notes. Check the path.")
    blocks = []
    for place, notes in enumerate(sorted(indexes, key=lambda notes: notes["characters"].sum())):
        notes = notes.assign(owner=patients_of(notes))
        order = np.lexsort([draw(notes["owner"], "sample"), pd.factorize(notes["part"])[0]])
        before = notes["characters"].iloc[order].cumsum().shift(fill_value=0)
        notes = notes.iloc[order][before < most / (len(indexes) - place)]
        most -= notes["characters"].sum()
        blocks += [places_of(rows, "owner", "characters") for rows in in_blocks(notes)]
    return blocks


def _on_texts(stage: Callable[[pd.DataFrame], pa.Table], block: pa.Table) -> pa.Table:
    return stage(pd.DataFrame({"text": texts_of(block), "owner": block["owner"].to_pylist()}))


def _knows(settings: ExpanderSettings, work: Location) -> Chunker | None:
    if not isinstance(settings, SharedSettings):
        return None
    import_encoder(settings, work / "vocabulary")
    return Chunker.load(work / "vocabulary")
