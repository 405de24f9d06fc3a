"""pubmed_parser with Schwartz and Hearst's finder. It finds pairs, and keeps nothing.

pip install pubmed_parser abbreviations
"""

import io
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pubmed_parser
from abbreviations.schwartz_hearst import extract_abbreviation_definition_pairs

for file in Path(sys.argv[1]).glob("*.tar.gz"):
    with tarfile.open(file, "r:gz") as archive:
        for member in archive:
            with suppress(Exception):
                xml = io.BytesIO(archive.extractfile(member).read())
                found = pubmed_parser.parse_pubmed_paragraph(xml, all_paragraph=True)
                text = "\n".join(paragraph["text"] for paragraph in found)
                extract_abbreviation_definition_pairs(doc_text=text)
