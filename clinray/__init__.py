"""From clinical notes to registered models and scored decisions.

Each command is a function here. They load on first use, so importing costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clinray.pipelines.annotate import concepts_annotate
    from clinray.pipelines.answers import current, review_import
    from clinray.pipelines.cohort import cohort
    from clinray.pipelines.definitions import acronyms_definitions
    from clinray.pipelines.demo import demo
    from clinray.pipelines.distill import concepts_distill
    from clinray.pipelines.embed import embed
    from clinray.pipelines.evaluate import evaluate
    from clinray.pipelines.expand import acronyms_evaluate, acronyms_expand
    from clinray.pipelines.expander import acronyms_train
    from clinray.pipelines.explain import explain
    from clinray.pipelines.extract import concepts_extract
    from clinray.pipelines.ingest import ingest
    from clinray.pipelines.judging import concepts_evaluate
    from clinray.pipelines.mine import acronyms_mine
    from clinray.pipelines.promote import promote, rollback
    from clinray.pipelines.queue import review_export
    from clinray.pipelines.score import score
    from clinray.pipelines.submit import follow_job, list_jobs, stop_job, submit
    from clinray.pipelines.synth import synth
    from clinray.pipelines.tasks import list_tasks
    from clinray.pipelines.thresholds import thresholds
    from clinray.pipelines.train import train
    from clinray.runtime.errors import UserError

__version__ = "0.1.0"
__all__ = [
    "UserError",
    "acronyms_definitions",
    "acronyms_evaluate",
    "acronyms_expand",
    "acronyms_mine",
    "acronyms_train",
    "cohort",
    "concepts_annotate",
    "concepts_distill",
    "concepts_evaluate",
    "concepts_extract",
    "current",
    "demo",
    "embed",
    "evaluate",
    "explain",
    "follow_job",
    "ingest",
    "list_jobs",
    "list_tasks",
    "promote",
    "review_export",
    "review_import",
    "rollback",
    "score",
    "stop_job",
    "submit",
    "synth",
    "thresholds",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'clinray' has no attribute '{name}'")
    elsewhere = {
        "UserError": "runtime.errors",
        "acronyms_definitions": "pipelines.definitions",
        "acronyms_mine": "pipelines.mine",
        "acronyms_train": "pipelines.expander",
        "concepts_evaluate": "pipelines.judging",
        "list_tasks": "pipelines.tasks",
        "review_export": "pipelines.queue",
        "rollback": "pipelines.promote",
        **dict.fromkeys(["acronyms_evaluate", "acronyms_expand"], "pipelines.expand"),
        **dict.fromkeys(["current", "review_import"], "pipelines.answers"),
        **dict.fromkeys(["follow_job", "list_jobs", "stop_job"], "pipelines.submit"),
    }
    module = elsewhere.get(name, f"pipelines.{name.removeprefix('concepts_')}")
    import_module("clinray.runtime.cores").share_cores()
    return getattr(import_module(f"clinray.{module}"), name)
