"""From clinical notes to registered models and scored decisions.

Each command is a function here. They load on first use, so importing costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clinray.pipelines.demo import demo
    from clinray.pipelines.embed import embed
    from clinray.pipelines.promote import promote, rollback
    from clinray.pipelines.score import score
    from clinray.pipelines.thresholds import thresholds
    from clinray.pipelines.train import train
    from clinray.runtime.errors import UserError

__version__ = "0.1.0"
__all__ = ["UserError", "demo", "embed", "promote", "rollback", "score", "thresholds", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'clinray' has no attribute '{name}'")
    elsewhere = {"UserError": "runtime.errors", "rollback": "pipelines.promote"}
    return getattr(import_module(f"clinray.{elsewhere.get(name, f'pipelines.{name}')}"), name)
