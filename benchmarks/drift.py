"""How often the alarm fires, on real notes: ordinary nights, other groups, and notes cut short.

    python benchmarks/drift.py NOTES GROUP_COLUMN USUAL_GROUP

A model learns from half of one group, such as a specialty, whether a note is longer than most. Any
label would do. Ordinary nights are drawn from that group's other half.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

import clinray

TASK = """
name: drift
label: {column: label}
one_note_per_patient: true
model: {kind: ngram}
costs: {false_positive: 10, false_negative: 5, review: 1}
"""


def main(source: Path, column: str, usual: str, night: int = 100, nights: int = 20) -> None:
    notes = pd.read_csv(source, dtype=str, engine="python").dropna(subset="text")
    notes = notes.assign(group=notes[column].str.split("|")).explode("group")
    notes = notes[["note_id", "text", "group"]]
    ours = notes[notes["group"] == usual].drop_duplicates("text").sample(frac=1, random_state=0)
    others = notes[~notes["text"].isin(ours["text"])]
    learnt, rest = ours[: len(ours) // 2], ours[len(ours) // 2 :]
    lengths, numbers = learnt["text"].str.len(), count()

    def drawn(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
        return (rows.sample(night, random_state=seed) for seed in range(nights))

    kinds = {
        "ordinary": drawn(rest),
        "cut to half": drawn(rest.assign(text=[text[: len(text) // 2] for text in rest["text"]])),
        "cut to 2,000 characters": drawn(rest.assign(text=rest["text"].str[:2000])),
        "another group": (
            rows.sample(night, random_state=0)
            for _, rows in others.groupby("group")
            if len(rows) >= night
        ),
    }
    with TemporaryDirectory() as work:
        Path(work, "task.yaml").write_text(TASK)
        learnt.assign(label=lengths > lengths.median()).to_csv(f"{work}/notes.csv")
        model = f"drift/{clinray.train(f'{work}/task.yaml', f'{work}/notes.csv').version}"
        for kind, tables in kinds.items():
            alarms = []
            for table in tables:
                table.to_csv(f"{work}/notes.csv")
                scored = clinray.score(model, f"{work}/notes.csv", f"{work}/{next(numbers)}")
                alarms.append(bool(scored.alarm))
            print(
                f"  {kind:<26}{sum(alarms)} alarms in {len(alarms)} nights of {night}", flush=True
            )


if __name__ == "__main__":
    typer.run(main)
