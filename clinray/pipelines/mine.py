"""`acronyms mine`: an inventory of senses, and contexts to learn them from.

Each batch's findings are written whole under the batch's name, so a second run skips them. The
driver then reads only their short columns.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.acronyms import corpus, senses
from clinray.acronyms.jats import Broken, read_article
from clinray.acronyms.rules import Rules
from clinray.acronyms.uses import USES
from clinray.cohorts.splits import patients_of
from clinray.pipelines.definitions import CHARACTERS_A_SECOND
from clinray.pipelines.notes import in_blocks, read_notes, texts_of
from clinray.records.lists import table_of
from clinray.records.outputs import replacing
from clinray.records.parts import write_part
from clinray.records.sheets import sheet_bytes
from clinray.records.sources import Files, text_bytes
from clinray.runtime.errors import UserError
from clinray.runtime.files import (
    REQUESTS_AT_ONCE,
    Location,
    PathLike,
    files_under,
    locate,
    one_or_many,
    open_parquet,
    parquet_bytes,
    publish,
    remove_tree,
    side_by_side,
)
from clinray.runtime.progress import progress
from clinray.runtime.spool import places_of
from clinray.runtime.stages import fan_out, unfold, worth_ray
from clinray.runtime.storage import working_folder

FOUND = ".found"
SOURCES_SHOWN = 5
PARTS_A_SECOND = 50
XML_A_SECOND = 30_000_000
# Without Ray this uses every core too, so Ray is worth its start only for a much longer job.
RAY_IS_LATER = 20
REJECTED = pa.schema([("source", pa.string()), ("reason", pa.string())])


@dataclass(frozen=True)
class Mined:
    """`articles` counts notes too."""

    inventory: Location
    articles: int
    rejected: int
    acronyms: int
    senses: int
    contexts: int


@dataclass(frozen=True, repr=False)
class Findings:
    """`done` are the batches that an earlier run left in `folder`."""

    rules: Rules
    folder: Location
    done: frozenset[str]

    def keep(
        self, name: str, texts: list[tuple[str, str]], rejected: list[tuple[str, str]]
    ) -> None:
        uses = table_of([use for text in texts for use in self.rules.uses_in(*text)], USES)
        tally = json.dumps({"articles": len(texts), "rejected": rejected})
        publish(self.folder / name, parquet_bytes(uses.replace_schema_metadata({"tally": tally})))


def acronyms_mine(
    corpora: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    fewest_articles: int | None = None,
    query: str | Sequence[str] = (),
    preset: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Mined:
    """Mine PubMed Central's archives, folders of JATS, or any source of notes.

    A sense is kept if `fewest_articles` define it. Among notes, each patient counts as one.
    With a `query`, only the texts that hold all of its words are mined.
    """
    folder, rules = locate(out), Rules.of(preset, query, fewest_articles)
    files = {path: corpus.article_files(path) for path in map(locate, one_or_many(corpora))}
    if not files:
        raise UserError("Give at least one archive, folder of articles, or source of notes.")
    with replacing(folder, "mine") as staging:
        found = folder / FOUND / rules.fingerprint
        findings = Findings(rules, found, frozenset(files_under(found)))
        empty_notes: list[tuple[str, str]] = []
        names = _from_articles(files, findings)
        for path in (path for path in files if not files[path]):
            names += _from_notes(path, columns, findings, empty_notes)
        parts = [found / name for name in sorted(set(names))]
        mined = _take_stock(parts, rules, staging, empty_notes)
        remove_tree(folder / FOUND)
    return Mined(folder / "senses.csv", *mined)


def _from_articles(files: dict[Location, Files], findings: Findings) -> list[str]:
    every = {path: stat for group in files.values() for path, stat in group.items()}
    size = sum(text_bytes(*file) for file in every.items())
    touching = findings.folder.parent.parent, *filter(files.get, files)
    seconds = size / XML_A_SECOND
    on_ray = bool(every) and worth_ray(seconds / RAY_IS_LATER, *touching)
    stages = partial(corpus.batches, findings.done), partial(_mine_articles, findings)
    names, read = [], 0
    with progress("Mining", max(1, size)) as show:
        for result in unfold(*stages, corpus.shipments(every), on_ray=on_ray, seconds_here=seconds):
            names += result["name"].to_pylist()
            read += pc.sum(result["bytes"]).as_py()
            show(min(read, size))
    return names


def _mine_articles(findings: Findings, block: pa.Table) -> pa.Table:
    sizes = []
    for batch in block.to_pylist():
        texts, rejected = [], []
        for file, xml in zip(batch["files"], batch["contents"], strict=True):
            try:
                article, text = read_article(xml)
                texts.append((article or file.rpartition("/")[2], text))
            except Broken as reason:
                rejected.append((file, str(reason)))
        if batch["name"] not in findings.done:
            findings.keep(batch["name"], texts, rejected)
        sizes.append(sum(map(len, batch["contents"])))
    return pa.table({"name": block["name"], "bytes": sizes})


def _from_notes(
    path: Location,
    columns: Mapping[str, str] | None,
    findings: Findings,
    empty: list[tuple[str, str]],
) -> list[str]:
    with working_folder() as work:
        notes, rejected = read_notes(path, work, columns)
        if notes.empty:
            raise UserError(f"{path} has no articles and no notes. Check the path.")
        empty += zip(rejected["example_id"], rejected["left_out"], strict=True)
        notes = notes.assign(article=patients_of(notes))
        blocks = {}
        for rows in in_blocks(notes):
            digest = hashlib.sha256("".join(rows["article"] + rows["input_hash"]).encode())
            name = f"{digest.hexdigest()[:24]}.parquet"
            blocks[name] = places_of(rows.assign(name=name), "article", "name")
        seconds = notes["characters"].sum() / CHARACTERS_A_SECOND
        on_ray = worth_ray(seconds, findings.folder.parent.parent)
        due = [block for name, block in blocks.items() if name not in findings.done]
        for _ in fan_out(partial(_mine_notes, findings), due, on_ray=on_ray):
            pass
    return list(blocks)


def _mine_notes(findings: Findings, block: pa.Table) -> pa.Table:
    owned = list(zip(block["article"].to_pylist(), texts_of(block), strict=True))
    findings.keep(block["name"][0].as_py(), owned, [])
    return block.select(["name"])[:1]


def _short_columns(parts: list[Location]) -> Iterator[pa.Table]:
    for start in range(0, len(parts), REQUESTS_AT_ONCE):
        group = parts[start : start + REQUESTS_AT_ONCE]
        yield from side_by_side(
            lambda part: open_parquet(part).read([*senses.WRITTEN, "luck"]), group
        )


def _take_stock(
    parts: list[Location], rules: Rules, staging: Location, rejected: list[tuple[str, str]]
) -> tuple[int, int, int, int, int]:
    """Write the results, and return the counts of `Mined`."""
    tallies = side_by_side(
        lambda p: json.loads(open_parquet(p).schema_arrow.metadata[b"tally"]), parts
    )
    articles = sum(tally["articles"] for tally in tallies)
    rejected = rejected + [tuple(row) for tally in tallies for row in tally["rejected"]]
    if not articles:
        why = f" The first is {rejected[0][1]}." if rejected else ""
        raise UserError(f"There is no article that can be read.{why} Check the corpus.")
    write_part(table_of(rejected, REJECTED), staging / "rejected", "0")

    counted, fewest = senses.count_spellings(_short_columns(parts)), rules.fewest_articles
    spellings = senses.merge_spellings(rules.commonest(counted), fewest, rules.as_published)
    sample = senses.sample_uses(_short_columns(parts), spellings)
    inventory = senses.inventory(spellings, sample, fewest)
    sample = sample.assign(sense=sample["number"].map(inventory["sense"])).dropna(subset="sense")
    sample["shown"] = sample.groupby("number").cumcount() < SOURCES_SHOWN
    blocks = [
        pa.Table.from_pandas(
            rows.assign(file=str(parts[rows["part"].iloc[0]])), preserve_index=False
        )
        for _, rows in sample.groupby("part")
    ]
    on_ray = worth_ray(len(blocks) / PARTS_A_SECOND, staging, aside=True)
    shown = list(fan_out(partial(_write_contexts, staging / "contexts"), blocks, on_ray=on_ray))
    sources = pd.Series(dtype="str")
    if shown:
        listed = pa.concat_tables(shown).drop_null().to_pandas().sort_values("article")
        sources = listed.groupby("number")["article"].agg(" ".join)
    else:
        write_part(USES.empty_table().drop_columns("luck"), staging / "contexts", "0")
    file = staging / "senses.csv"
    publish(file, sheet_bytes(inventory.assign(sources=sources), file))
    return articles, len(rejected), inventory["acronym"].nunique(), len(inventory), len(sample)


def _write_contexts(folder: Location, block: pa.Table) -> pa.Table:
    uses = open_parquet(locate(block["file"][0].as_py())).read().take(block["row"])
    uses = uses.drop_columns("luck").set_column(1, "sense", block["sense"].cast(pa.string()))
    write_part(uses, folder, f"{block['part'][0].as_py():06}")
    shown = pc.if_else(block["shown"], uses["article"], None)
    return pa.table({"number": block["number"], "article": shown})
