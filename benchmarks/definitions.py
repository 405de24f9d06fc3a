"""`acronyms definitions` against gold pairs, ignoring case and spacing.

    python benchmarks/definitions.py GOLD.jsonl.gz...

Each line has `note_id`, `text` and `pairs`. The rules were written with the odd lines' errors in
view, so the even lines are scored apart.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

import clinray


def plain(*triple: str) -> tuple[str, ...]:
    return tuple("".join(part.lower().split()) for part in triple)


def main(files: list[Path]) -> None:
    for file in files:
        texts = pd.read_json(file, lines=True, dtype=False)
        with TemporaryDirectory() as work:
            rows = pd.read_parquet(clinray.acronyms_definitions(file, f"{work}/out").definitions)
        for name, part in {"all": texts, "even lines": texts[1::2]}.items():
            gold = {plain(row.note_id, *pair) for row in part.itertuples() for pair in row.pairs}
            found = {plain(*row) for row in rows[rows["note_id"].isin(part["note_id"])].to_numpy()}
            right = len(gold & found)
            figures = right / len(found), right / len(gold), 2 * right / (len(found) + len(gold))
            print(f"{file.name}, {name}: precision, recall, F1", *(f"{x:.3f}" for x in figures))


if __name__ == "__main__":
    typer.run(main)
