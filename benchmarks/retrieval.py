"""What retrieval saves and loses, against judging every pair, with all the starter concepts.

python benchmarks/retrieval.py NOTES --notes 12
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from harness import sample_notes

from clinray.concepts.annotator import Annotator
from clinray.concepts.lists import read_concepts, starter_lists
from clinray.concepts.settings import JudgingSettings, RetrievalSettings


def main(source: Path, notes: int = 12, longest: int = 2500) -> None:
    texts = [text for text in sample_notes(source, 10 * notes)["text"] if len(text) <= longest][
        :notes
    ]
    concepts = list(
        {c.statement: c for name in starter_lists() for c in read_concepts(name)}.values()
    )
    print(f"{len(texts)} notes, {len(concepts)} concepts")
    everything = None
    for rule in ("none", "threshold"):
        with TemporaryDirectory() as work:
            settings = JudgingSettings(retrieval=RetrievalSettings(rule=rule))
            annotator = Annotator.build(settings, concepts, Path(work), whole=False)
            annotator(["She is yellow."])  # loads the models
            start = time.perf_counter()
            results = [annotator([text]) for text in texts]
            speed = len(texts) / (time.perf_counter() - start)
        found = [result.whole()[0] for result in results]
        yes = {(n, c) for n, note in enumerate(found) for c in note if note[c].answer == "yes"}
        everything = everything or yes
        share = sum(r.judged[0] for r in results) / sum(r.pairs[0] for r in results)
        kept = f"{len(yes & everything)} of {len(everything)} yes answers"
        print(f"  {rule:<10}{share:7.1%} of the pairs{speed:8.3f} notes/s   {kept}", flush=True)
        for note, concept in sorted(everything - yes):
            print(f"    lost in note {note}: {concepts[concept].statement}")


if __name__ == "__main__":
    typer.run(main)
