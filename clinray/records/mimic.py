"""The adapter for MIMIC-III, and MIMIC-IV with MIMIC-IV-Note, as downloaded."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import pyarrow as pa

from clinray.records.buckets import BYTES_A_SECOND, Part, Records, count_buckets, write_buckets
from clinray.records.cells import trim
from clinray.records.columns import Wanted, fold
from clinray.records.exports import read_export
from clinray.records.mimic_files import DICTIONARIES, FILES, TITLES
from clinray.records.mimic_rows import Converter
from clinray.records.sources import text_bytes, visible_files
from clinray.records.tables import DELIMITED, PARQUET, column_names, format_of, read_whole
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location
from clinray.runtime.progress import log
from clinray.runtime.stages import ahead, fan_out, worth_ray

KNOWN = {*DICTIONARIES, *(name for files in FILES.values() for name in files)}


@dataclass(frozen=True)
class Mimic:
    folder: Location
    version: str
    files: dict[str, Location]
    sizes: dict[str, int]  # as text

    @classmethod
    def recognise(cls, folder: Location) -> Self | None:
        """MIMIC is a folder with admissions or patients that have a subject_id."""
        found = defaultdict(list)
        listed = visible_files(folder)
        for path in listed:
            name = path.name.lower().partition(".")[0]
            if name in KNOWN and format_of(path) in DELIMITED + PARQUET:
                found[name].append(path)
        columns = {
            fold(column)
            for path in found.get("admissions", []) + found.get("patients", [])
            for column in column_names(path, Wanted(("subject_id",)))
        }
        if fold("subject_id") not in columns:
            return None
        for paths in found.values():
            # A file beside its own unpacked copy is no ambiguity.
            if len({(path.parent, path.name.lower().removesuffix(".gz")) for path in paths}) > 1:
                raise UserError(
                    f"{paths[0]} and {paths[-1]} are the same table. Keep one file of it."
                )
        fourth = columns & {fold("anchor_age"), "race"}
        files = {name: max(paths, key=lambda p: listed[p].changed) for name, paths in found.items()}
        sizes = {name: text_bytes(path, listed[path]) for name, path in files.items()}
        return cls(folder, "mimic4" if fourth else "mimic3", files, sizes)

    def ingest(self, tables: Collection[str], out: Location) -> Records:
        """Stream each file of these tables once, into `out`."""
        specs = {
            n: s for n, s in FILES[self.version].items() if n in self.files and s.table in tables
        }
        for name, spec in specs.items():
            if spec.dictionary and spec.dictionary not in self.files:
                raise UserError(
                    f"{self.folder} has {self.files[name].name} but not {spec.dictionary}.csv.gz, "
                    "which names its items. Add it."
                )
        read = {spec.table for spec in specs.values()}
        if absent := [
            n for n, s in FILES[self.version].items() if s.table in read and n not in specs
        ]:
            log.warning(
                "The export lacks %s, so examples go without those rows.", ", ".join(absent)
            )
        sizes = {name: self.sizes[name] for name in specs}
        # Small files go first, so that a damaged export fails before the long work.
        small = [name for name in specs if specs[name].table in ("stays", "patients")]
        large = sorted(specs.keys() - small, key=lambda name: -sizes[name])
        stage = partial(self._ingest_file, out, count_buckets(sum(sizes.values())))
        on_ray = worth_ray(sum(sizes.values()) / BYTES_A_SECOND, self.folder, out)
        parts: list[Part] = []
        dropped = Counter[str]()
        for names in (small, large):
            blocks = [pa.table({"name": [name]}) for name in names]
            for result in fan_out(stage, blocks, on_ray=on_ray and names is large):
                parts += map(Part.model_validate_json, result["parts"][0].as_py())
                dropped.update(json.loads(result["dropped"][0].as_py()))
        return Records(
            source=self.version,
            text_bytes=sum(sizes.values()),
            tables=tuple(sorted(read)),
            dropped=dict(sorted(dropped.items())),
            parts=tuple(sorted(parts, key=lambda part: (part.table, part.bucket))),
        )

    def _ingest_file(self, out: Location, buckets: int, block: pa.Table) -> pa.Table:
        name = block["name"][0].as_py()
        path, spec = self.files[name], FILES[self.version][name]
        convert = Converter(path, spec, self._items(spec.dictionary) if spec.dictionary else None)
        batches = map(convert, ahead(read_export(path, spec.wanted)))
        parts = write_buckets(batches, spec.table, out, buckets)
        listed = pa.array([[part.model_dump_json() for part in parts]], pa.list_(pa.string()))
        return pa.table({"parts": listed, "dropped": [json.dumps(convert.dropped)]})

    def _items(self, dictionary: str) -> pa.Table:
        names = read_whole(self.files[dictionary], Wanted(("itemid", "label")))
        return pa.table({"item": trim(names["itemid"]), "name": trim(names["label"])})


def files_of(version: str, table: str) -> str:
    """Where a table comes from, as a user knows it."""
    names = [name for name, spec in FILES[version].items() if spec.table == table]
    files = ", ".join(f"{name.upper() if version == 'mimic3' else name}.csv.gz" for name in names)
    title = "MIMIC-IV-Note" if (version, table) == ("mimic4", "notes") else TITLES[version]
    return f"{title}'s {files}"
