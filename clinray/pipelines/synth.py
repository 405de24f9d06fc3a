"""`synth`: a synthetic hospital, for trying things without patients' data."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from clinray.records.outputs import replacing
from clinray.records.synth.hospital import Size
from clinray.records.synth.writer import write_hospital
from clinray.runtime.files import Location, PathLike, locate, written_on_disk
from clinray.runtime.settings import Settings


class Hospital(Settings):
    format: Literal["mimic3", "mimic4"] = "mimic4"
    patients: int = Field(1000, ge=1, le=2_000_000)
    seed: int = Field(0, ge=0)
    notes_a_stay: int = Field(3, ge=2, le=200)
    words_a_note: int = Field(30, ge=1, le=2000)


@dataclass(frozen=True)
class Synthesized:
    folder: Location
    rows: dict[str, int]


def synth(
    out: PathLike,
    *,
    format: str | None = None,
    patients: int | None = None,
    seed: int | None = None,
    notes_a_stay: int | None = None,
    words_a_note: int | None = None,
) -> Synthesized:
    """Write an export with notes, as `mimic3` or `mimic4`. The same seed gives the same files."""
    given = {name: value for name, value in locals().items() if name != "out" and value is not None}
    hospital, folder = Hospital.parse(given, "synth"), locate(out)
    size = Size(hospital.notes_a_stay, hospital.words_a_note)
    with (
        replacing(folder, "synth", format=hospital.format) as staging,
        written_on_disk(staging) as local,
    ):
        rows = write_hospital(local, hospital.format, hospital.patients, hospital.seed, size)
    return Synthesized(folder, rows)
