"""`tasks`: the built-in tasks, to read or to copy."""

from dataclasses import dataclass

from clinray.runtime.errors import UserError, did_you_mean
from clinray.tasks.files import built_in_tasks


@dataclass(frozen=True)
class Listed:
    """Each task's first line by its name, and the whole file of the one that was asked for."""

    tasks: dict[str, str]
    text: str | None


def list_tasks(name: str | None = None) -> Listed:
    texts = {task: file.read_text("utf-8") for task, file in built_in_tasks().items()}
    if name is not None and name not in texts:
        cure = did_you_mean(name, texts) or f" They are: {', '.join(texts)}."
        raise UserError(f"There is no built-in task '{name}'.{cure}")
    about = {task: text.partition("\n")[0].removeprefix("# ") for task, text in texts.items()}
    return Listed(about, texts[name] if name else None)
