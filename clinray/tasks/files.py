"""Reading a task file, with the command line's changes laid over it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from clinray.concepts.lists import starter_lists
from clinray.concepts.settings import AnnotatorSettings
from clinray.models.settings import KINDS
from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.files import Location, PathLike, locate, stat
from clinray.runtime.settings import nested
from clinray.tasks.task import Task

LARGEST_FILE = 1_000_000


class _Loader(yaml.BaseLoader):
    """Leaves every value a string for its setting to read, so that `no` and `0389` stay as typed,
    and refuses a key given twice, of which YAML would keep the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value


def built_in_tasks() -> dict[str, Path]:
    files = Path(__file__).with_name("built_in").glob("*.yaml")
    return dict(sorted((file.stem, file) for file in files))


def load_task(task: PathLike, changes: Mapping[str, Any] | None = None) -> Task:
    """`task` is a file or a built-in name. `changes` maps dotted keys, such as `model.epochs`, to
    values."""
    built_in = built_in_tasks()
    is_name = str(task) in built_in and not Path(str(task)).is_file()
    path = built_in[str(task)] if is_name else locate(task)
    if not path.is_file():
        cure = did_you_mean(str(task), built_in) or " `clinray tasks` lists the built-in ones."
        raise UserError(f"There is no task file at {path}.{cure}")
    given = read_yaml(path)
    if not isinstance(given, dict):
        raise UserError(f"{path} is not a task file, which has the keys name, label and costs.")
    _anchor(given, path.parent)
    changes = changes or {}
    # Trying another kind should not mean deleting the keys of the file's own.
    if (kind := KINDS.get(str(changes.get("model.kind")).lower())) and isinstance(
        given.get("model"), dict
    ):
        foreign = {key for other in KINDS.values() for key in other.model_fields} - {
            *kind.model_fields
        }
        given["model"] = {k: v for k, v in given["model"].items() if k not in foreign}
    nested(given, changes)
    _anchor(given, Path.cwd())
    # A section with nothing under it means its defaults.
    return Task.parse({key: value for key, value in given.items() if value is not None}, str(path))


def load_judging(concepts: PathLike, changes: Mapping[str, Any] | None) -> AnnotatorSettings:
    """From a list of concepts, or from a task file whose model has one."""
    changes = {key.removeprefix("model."): value for key, value in (changes or {}).items()}
    if not str(concepts).lower().endswith((".yaml", ".yml")):
        return AnnotatorSettings.parse(nested({"concepts": str(concepts)}, changes), "--set")
    model = load_task(concepts, {f"model.{key}": value for key, value in changes.items()}).model
    if not isinstance(model, AnnotatorSettings):
        raise UserError(f"The model of {concepts} has no concepts. Set model.kind to concepts.")
    return model


def read_yaml(path: Location) -> Any:
    if stat(path).size > LARGEST_FILE:
        raise UserError(f"{path} is too large to be a task or job file. Notes go after --data.")
    return parse_yaml(path.read_bytes(), str(path))


def parse_yaml(content: str | bytes, source: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{source}{line}: {error.problem}. Check the YAML there, and indent with spaces."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise UserError(f"{source} cannot be read as YAML. Save it as UTF-8 text.") from None


def _anchor(given: dict[str, Any], folder: Location) -> None:
    """Make relative paths start at `folder`."""
    label, model = given.get("label"), given.get("model")
    if isinstance(label, dict) and isinstance(label.get("file"), str | Path):
        label["file"] = str(_from(folder, str(label["file"])))
    # These may also be names.
    judge, retrieval = (isinstance(model, dict) and model.get(k) for k in ("judge", "retrieval"))
    for section, key in (
        (given, "expander"),
        (model, "encoder"),
        (model, "concepts"),
        (retrieval, "encoder"),
        (isinstance(judge, dict) and not judge.get("url") and judge, "model"),
    ):
        if isinstance(section, dict) and isinstance(section.get(key), str | Path):
            is_uri = re.match(r"(?!s3a?:)\w+:/", str(section[key]))
            is_file = key == "concepts" and section[key] not in starter_lists()
            beside = None if is_uri else _from(folder, str(section[key]))
            section[key] = str(beside if beside and (beside.exists() or is_file) else section[key])


def _from(folder: Location, path: str) -> Location:
    return locate(path) if "://" in path or path.startswith(("/", "~")) else folder / path
