"""Writing the hospital a ward at a time, so that memory does not grow with its size."""

import gzip
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from clinray.records.synth import formats
from clinray.records.synth.hospital import WARD, Size, Ward
from clinray.runtime.progress import progress


def write_hospital(
    folder: Path, version: str, patients: int, seed: int, size: Size
) -> dict[str, int]:
    """Returns the rows in each file."""
    rows = Counter[str]()
    files: dict[str, IO[bytes]] = {}
    with ExitStack() as open_files, progress("Simulating", patients) as show:

        def append(name: str, frame: pd.DataFrame) -> None:
            if version == "mimic3":
                name = name.upper()
                frame = frame.rename(columns=str.upper)
                frame.insert(0, "ROW_ID", range(rows[name] + 1, rows[name] + 1 + len(frame)))
            first = name not in files
            if first:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                packed: Any = gzip.GzipFile(
                    folder / f"{name}.csv.gz", "wb", compresslevel=1, mtime=0
                )
                files[name] = open_files.enter_context(packed)
            seconds = dict.fromkeys(frame.select_dtypes("datetime"), "datetime64[s]")
            table = pa.Table.from_pandas(frame.astype(seconds), preserve_index=False)
            pyarrow.csv.write_csv(
                table, files[name], pyarrow.csv.WriteOptions(include_header=first)
            )
            rows[name] += len(frame)

        for name, frame in formats.dictionaries(version):
            append(name, frame)
        for first_patient in range(0, patients, WARD):
            ward = Ward(seed, first_patient // WARD, size, formats.HIDDEN_NAME[version])
            for name, frame in getattr(formats, version)(ward):
                append(name, frame[frame["subject_id"] < formats.FIRST_SUBJECT + patients])
            show(min(patients, first_patient + WARD))
    return dict(rows)
