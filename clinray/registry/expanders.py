"""An expander's bundle, and the same as an MLflow model."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import pandas as pd

from clinray.acronyms.expander import EXPANSIONS, Expander
from clinray.records.columns import Wanted
from clinray.registry.sealing import FORMAT_VERSION, MANIFEST, contents_of
from clinray.runtime.files import Location
from clinray.runtime.settings import Settings

NOTES_AT_ONCE = 500
NOTES = Wanted(("text",), ("note_id",), cure="Pass a data frame with a column of notes.")


class ExpanderManifest(Settings):
    format_version: int = FORMAT_VERSION
    kind: Literal["expander"] = "expander"
    name: str
    run_id: str
    checksums: dict[str, str]


@dataclass(frozen=True)
class ExpanderBundle:
    folder: Location
    manifest: ExpanderManifest

    @classmethod
    def seal(cls, folder: Location, name: str, run_id: str) -> Self:
        manifest = ExpanderManifest(name=name, run_id=run_id, checksums=contents_of(folder))
        (folder / MANIFEST).write_bytes(manifest.model_dump_json(indent=2).encode())
        return cls(folder, manifest)

    @property
    def name(self) -> str:
        return self.manifest.name


class ServedExpander:
    def __init__(self, bundle: ExpanderBundle) -> None:
        self.expander = Expander(bundle.folder)

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """The rows of `acronyms expand`. Without ids, a note's is its place in the input."""
        frame = pd.DataFrame(model_input)
        places = NOTES.locate(
            ["text"] if list(frame) == [0] else list(map(str, frame)), "The input"
        )
        texts = frame.iloc[:, places["text"]].astype("string").fillna("").tolist()
        ids = frame.iloc[:, places["note_id"]] if "note_id" in places else range(len(frame))
        names, found = pd.Series(map(str, ids), dtype="str"), []
        for start in range(0, max(1, len(texts)), NOTES_AT_ONCE):
            uses = self.expander(texts[start : start + NOTES_AT_ONCE])
            found.append(uses.assign(note_id=names.iloc[start + uses["note"]].to_numpy()))
        return pd.concat(found, ignore_index=True)[EXPANSIONS.names]
