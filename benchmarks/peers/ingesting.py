"""MIMIC's CSV files to Parquet, with nothing checked or joined: MIMIC OUT pandas|polars|duckdb."""

import sys
from importlib import import_module
from pathlib import Path

source, out, name = sys.argv[1:]
library = import_module(name)
Path(out).mkdir()
for file in Path(source).glob("*.csv.gz"):
    target = f"{out}/{file.name.removesuffix('.csv.gz')}.parquet"
    if name == "pandas":
        library.read_csv(file, dtype=str).to_parquet(target)
    elif name == "polars":
        library.scan_csv(file, infer_schema=False).sink_parquet(target, compression="snappy")
    else:
        # Its parallel reader fails on the line breaks within notes.
        library.read_csv(str(file), all_varchar=True, parallel=False).to_parquet(target)
