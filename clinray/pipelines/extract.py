"""`concepts extract`: a list of concepts from a reference text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from clinray.concepts.extraction import by_model, by_rules, merged
from clinray.concepts.lists import LONGEST_CELL, starter_lists
from clinray.concepts.server import Server
from clinray.concepts.settings import JudgingSettings
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import EncoderSettings
from clinray.encoder.texts import TextEncoder
from clinray.records.sheets import SHEETS, read_text, sheet_bytes
from clinray.records.sources import files_at
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, publish
from clinray.runtime.settings import nested
from clinray.runtime.storage import working_folder

TEXTS = (".txt", ".md", ".text", "")
LONGEST_REFERENCE = 20_000_000  # bytes; a textbook has about half that


@dataclass(frozen=True)
class Extracted:
    file: Location
    concepts: int
    merged: int


def concepts_extract(
    reference: PathLike, out: PathLike, *, set: Mapping[str, Any] | None = None
) -> Extracted:
    """Write the findings that a text file, or a folder of them, describes to a .csv or .xlsx file.

    Rules find them or, with `judge.url` in `set`, a language model. A starter list's name in place
    of the reference writes a copy of that list.
    """
    settings, file = JudgingSettings.parse(nested({}, set or {}), "--set"), locate(out)
    if file.suffix.lower() not in SHEETS:
        raise UserError(f"The list is a {' or '.join(SHEETS)} file. Change --out.")
    if file.exists():
        raise UserError(f"{file} exists, and may have been edited. Remove it, or change --out.")
    if starter := not locate(reference).exists() and starter_lists().get(str(reference)):
        rows = pd.read_csv(starter, skiprows=1).assign(
            source="model-written; not clinically reviewed"
        )
        publish(file, sheet_bytes(rows, file))
        return Extracted(file, len(rows), 0)
    text = _read(locate(reference))
    found = list(by_model(Server(settings.judge), text) if settings.judge.url else by_rules(text))
    if not found:
        raise UserError(
            f"No finding was recognised in {reference}. List them, as in 'Signs include jaundice "
            "and itching.', or set judge.url to have a language model read it."
        )
    with working_folder() as work:
        import_encoder(EncoderSettings(encoder=settings.retrieval.encoder, pooling="mean"), work)
        concepts = merged(found, TextEncoder(work).unit([concept.finding for concept in found]))
    cells = [(c.statement, c.definition, "; ".join(c.wordings)) for c in concepts]
    rows = pd.DataFrame(cells, columns=["concept", "definition", "wordings"])
    publish(file, sheet_bytes(rows.map(lambda cell: cell[:LONGEST_CELL]), file))
    return Extracted(file, len(concepts), len(found) - len(concepts))


def _read(reference: Location) -> str:
    files = files_at(reference)
    files = {file: found for file, found in files.items() if file.suffix.lower() in TEXTS}
    if not files:
        raise UserError(f"{reference} is not plain text. Save it as a .txt or .md file.")
    if sum(found.size for found in files.values()) > LONGEST_REFERENCE:
        raise UserError(f"{reference} is over 20 MB. Give the chapters that matter.")
    return "\n\n".join(map(read_text, files))
