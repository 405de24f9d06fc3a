"""`demo`: the whole path on a synthetic hospital, with an encoder small enough for a laptop."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from clinray.pipelines.embed import embed
from clinray.pipelines.promote import promote
from clinray.pipelines.score import score
from clinray.pipelines.synth import synth
from clinray.pipelines.train import train
from clinray.registry.store import tracking_uri
from clinray.runtime.files import Location
from clinray.runtime.progress import log
from clinray.runtime.storage import home

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
TASK = f"""\
name: demo
unit: admission
label:
  codes: {{icd9: [304.0*], icd10: [F11.2*]}}  # opioid dependence
model: {{kind: hierarchical, encoder: {ENCODER}, epochs: 3}}
costs: {{false_positive: 10, false_negative: 5, review: 1}}
"""


@dataclass(frozen=True)
class Demo:
    name: str
    version: str
    run_id: str
    report: Location
    metrics: dict[str, float]
    task: Path
    hospital: Location
    predictions: Location
    embeddings: Location
    scored: int
    needs_review: int
    tracking_uri: str


def demo(*, encoder: str | None = None) -> Demo:
    """Train, promote, score and embed, in the folder `demo` of CLINRAY_HOME."""
    encoder = encoder or ENCODER
    folder = home() / "demo"
    for earlier in ("scored", "embedded"):
        shutil.rmtree(folder / earlier, ignore_errors=True)
    log.info("Writing a synthetic hospital and a task file to %s.", folder)
    hospital = synth(folder / "hospital", patients=1500, seed=1).folder
    new = synth(folder / "new-admissions", patients=150, seed=2).folder
    task = folder / "task.yaml"
    task.write_text(TASK)

    # So short a training needs no Ray, but the demo should show that Ray works on this machine.
    with mock.patch.dict(os.environ, RAY_ADDRESS=os.environ.get("RAY_ADDRESS") or "local"):
        trained = train(task, hospital, set={"model.encoder": encoder})
    promote(trained.name, trained.version, data=hospital, overrule="The demo was run again.")
    log.info("Scoring new admissions, and embedding their notes.")
    scored = score(f"{trained.name}@champion", new, folder / "scored")
    embedded = embed(new, folder / "embedded", encoder=encoder)
    return Demo(
        name=trained.name,
        version=trained.version,
        run_id=trained.run_id,
        report=trained.report,
        metrics=trained.metrics,
        task=task,
        hospital=hospital,
        predictions=scored.predictions,
        embeddings=embedded.embeddings,
        scored=scored.scored,
        needs_review=scored.needs_review,
        tracking_uri=tracking_uri(),
    )
