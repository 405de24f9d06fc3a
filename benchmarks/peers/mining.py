"""pubmed_parser with a finder of pairs, on one core. It keeps nothing: ARCHIVES FINDER."""

import io
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pubmed_parser

folder, finder = sys.argv[1:]
if finder == "pyab3p":
    from pyab3p import Ab3p

    find = Ab3p().get_abbrs
else:
    from abbreviations.schwartz_hearst import extract_abbreviation_definition_pairs

    def find(text: str) -> dict:
        return extract_abbreviation_definition_pairs(doc_text=text)


for file in Path(folder).glob("*.tar.gz"):
    with tarfile.open(file, "r:gz") as archive:
        for member in archive:
            with suppress(Exception):
                xml = io.BytesIO(archive.extractfile(member).read())
                found = pubmed_parser.parse_pubmed_paragraph(xml, all_paragraph=True)
                find("\n".join(paragraph["text"] for paragraph in found))
