"""`demo`: the whole path on invented notes, with an encoder small enough for a laptop."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from clinray.pipelines.embed import embed
from clinray.pipelines.promote import promote
from clinray.pipelines.score import score
from clinray.pipelines.train import train
from clinray.records.synthetic import synthetic_notes
from clinray.registry.store import tracking_uri
from clinray.runtime.progress import log
from clinray.runtime.storage import home

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
TASK = """\
name: demo
label: {{column: heart_failure}}
model: {{kind: hierarchical, encoder: {encoder}}}
costs: {{false_positive: 10, false_negative: 5, review: 1}}
"""


@dataclass(frozen=True)
class Demo:
    name: str
    version: str
    run_id: str
    report: Path
    metrics: dict[str, float]
    task: Path
    notes: Path
    predictions: Path
    embeddings: Path
    scored: int
    needs_review: int
    tracking_uri: str


def demo(*, encoder: str | None = None) -> Demo:
    """Train, promote, score and embed, in the folder `demo` of CLINRAY_HOME."""
    encoder = encoder or ENCODER
    folder = home() / "demo"
    for earlier in ("scored", "embedded"):
        shutil.rmtree(folder / earlier, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    task, labelled, new = folder / "task.yaml", folder / "labelled.csv", folder / "new.csv"
    log.info("Writing synthetic notes and a task file to %s.", folder)
    task.write_text(TASK.format(encoder=ENCODER))
    synthetic_notes(1000, seed=1).to_csv(labelled, index=False)
    synthetic_notes(200, seed=2).drop(columns="heart_failure").to_csv(new, index=False)

    trained = train(task, labelled, set={"model.encoder": encoder})
    promote(trained.name, trained.version, data=labelled, overrule="The demo was run again.")
    log.info("Scoring and embedding new notes.")
    scored = score(f"{trained.name}@champion", new, folder / "scored")
    embedded = embed(new, folder / "embedded", encoder=encoder)
    return Demo(
        name=trained.name,
        version=trained.version,
        run_id=trained.run_id,
        report=trained.report,
        metrics=trained.metrics,
        task=task,
        notes=labelled,
        predictions=scored.predictions,
        embeddings=embedded.embeddings,
        scored=scored.scored,
        needs_review=scored.needs_review,
        tracking_uri=tracking_uri(),
    )
