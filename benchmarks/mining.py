"""`acronyms mine` beside pubmed_parser with Schwartz and Hearst's finder, start-up included.

    pip install pubmed_parser abbreviations
    python benchmarks/mining.py FOLDER_OF_ARCHIVES --times 10

The large corpus is one archive, with each article so many times under new ids.
"""

import io
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from cohort import measure
from isal import igzip

PEER = """
import contextlib, io, pathlib, sys, tarfile, pubmed_parser
from abbreviations.schwartz_hearst import extract_abbreviation_definition_pairs as pairs
for file in pathlib.Path(sys.argv[1]).glob("*.tar.gz"):
    for member in (archive := tarfile.open(file, "r:gz")):
        with contextlib.suppress(Exception):
            xml = io.BytesIO(archive.extractfile(member).read())
            found = pubmed_parser.parse_pubmed_paragraph(xml, all_paragraph=True)
            pairs(doc_text="\\n".join(paragraph["text"] for paragraph in found))
"""


def articles(folder: Path) -> Iterator[bytes]:
    for file in sorted(folder.glob("*.tar.gz")):
        with tarfile.open(file) as archive:
            yield from (archive.extractfile(m).read() for m in archive if m.isfile())


def main(folder: Path, times: int = 10) -> None:
    originals, cores = list(articles(folder)), sorted(os.sched_getaffinity(0))
    with TemporaryDirectory() as work:
        large = f"{work}/large.tar.gz"
        with igzip.open(large, "wb") as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
            for number, xml in enumerate(originals * times):
                xml = re.sub(
                    rb'(type="(?:pmc|pmcid|doi)">)[^<]*', rb"\g<1>%d" % number, xml, count=4
                )
                entry = tarfile.TarInfo(f"{number}.xml")
                entry.size = len(xml)
                archive.addfile(entry, io.BytesIO(xml))
        mine = ["-m", "clinray", "acronyms", "mine", "--out", f"{work}/out"]
        runs = {
            f"{len(originals):,} articles, the peer, one core": (1, ["-c", PEER, folder]),
            f"{len(originals):,} articles, one core": (1, [*mine, folder]),
            f"{len(originals):,} articles, two cores": (2, [*mine, folder]),
            f"{len(originals) * times:,} articles, one core": (1, [*mine, large]),
            f"{len(originals) * times:,} articles, two cores": (2, [*mine, large]),
        }
        for name, (count, command) in runs.items():
            os.sched_setaffinity(0, cores[:count])
            print(f"  {name:<40}{measure(command)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
