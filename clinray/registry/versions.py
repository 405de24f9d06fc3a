"""Finding a model by any of its names, and moving the champion."""

import json
import re
import uuid
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import yaml

from clinray.registry.bundle import Bundle, open_bundle
from clinray.registry.expanders import ExpanderBundle
from clinray.registry.sealing import MANIFEST
from clinray.registry.store import mlflow_client, registered_model, tracking_uri
from clinray.runtime.cluster import on_cluster
from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.files import Location, PathLike, copy_tree, locate

CHAMPION = "champion"
CHAMPIONS = "clinray.champions"
REFERENCE = re.compile(r"(?:models:/)?(?P<name>[^/@:]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\w+))")
IN_MLFLOW_MODEL = "data/bundle"
B = TypeVar("B")


@dataclass(frozen=True)
class Found(Generic[B]):
    """A model from outside the registry has its run's id for a version."""

    bundle: B
    name: str
    version: str
    reference: str  # finds this very model again


def find_model(reference: PathLike, work: Location) -> Found[Bundle]:
    if not isinstance((found := find_any(reference, work)).bundle, Bundle):
        raise UserError(f"{reference} is an expander of acronyms. Use it with `clinray acronyms`.")
    return found


def find_expander(reference: PathLike, work: Location) -> Found[ExpanderBundle]:
    if not isinstance((found := find_any(reference, work)).bundle, ExpanderBundle):
        raise UserError(f"{reference} is a classifier. Give a model from `clinray acronyms train`.")
    return found


def find_any(reference: PathLike, work: Location) -> Found[Any]:
    """An alias is resolved here, once. The files go under `work` if they must be fetched, or if a
    cluster's workers need them."""
    with TemporaryDirectory() as scratch:
        found = _find(str(reference), Path(scratch))
        folder = found.bundle.folder
        if on_cluster() or str(folder).startswith(scratch):
            copy = work / "models" / uuid.uuid4().hex / "bundle"
            copy_tree(folder, copy)
            return replace(found, bundle=replace(found.bundle, folder=copy))
    return found


def _find(text: str, scratch: Path) -> Found:
    if text.lower().startswith("s3://"):
        copy_tree(locate(text), scratch / "model")
        if not _holds_a_model(scratch / "model"):
            raise UserError(f"There is no model at {text}. Check the path.")
        return _unregistered(scratch / "model", text)
    if "://" not in text and _holds_a_model(folder := Path(text).expanduser().absolute()):
        return _unregistered(folder, str(folder))
    if parts := REFERENCE.fullmatch(text):
        with mlflow_client() as client:
            version = version_of(client, parts["name"], parts["alias"], parts["version"])
            source = client.get_model_version_download_uri(parts["name"], version)
        return Found(
            _open(_fetch(source, scratch)),
            parts["name"],
            version,
            f"models:/{parts['name']}/{version}",
        )
    if ":/" in text:
        return _unregistered(_fetch(text, scratch), text)
    raise UserError(
        f"'{text}' is no model. Give NAME@ALIAS (as in {Path(text).name}@{CHAMPION}), "
        "NAME/VERSION, an MLflow URI or a bundle's folder."
    )


def version_of(client: Any, name: str, alias: str | None, version: str | None) -> str:
    model = _require_model(client, name)
    versions = sorted(int(v.version) for v in client.search_model_versions(f"name='{name}'"))
    if alias in model.aliases:
        return str(model.aliases[alias])
    if versions and "latest" in (alias, version):
        return str(versions[-1])
    if version in [str(number) for number in versions]:
        return str(version)
    known = f"Its versions are: {', '.join(map(str, versions[-20:]))}."
    if alias is None:
        raise UserError(f"'{name}' has no version {version}. {known}")
    cure = f"Run `clinray promote {name} VERSION`." if alias == CHAMPION else f"Use {name}/VERSION."
    raise UserError(f"'{name}' has no alias '{alias}'. {cure} {known}")


def champions(client: Any, name: str) -> list[str]:
    """The versions that a rollback would return to, and last the present champion."""
    model = _require_model(client, name)
    if CHAMPION not in model.aliases:
        return []
    line, present = json.loads(model.tags.get(CHAMPIONS, "[]")), str(model.aliases[CHAMPION])
    return line[: len(line) - line[::-1].index(present)] if present in line else [*line, present]


def crown(client: Any, name: str, line: list[str]) -> None:
    """Make the last the champion. If this fails half way, the tag is the longer of the old line
    and the new, and `champions` cuts it at the alias."""
    steps = [
        partial(client.set_registered_model_tag, name, CHAMPIONS, json.dumps(line)),
        partial(client.set_registered_model_alias, name, CHAMPION, line[-1]),
    ]
    for step in steps if len(line) > len(champions(client, name)) else reversed(steps):
        step()


def _require_model(client: Any, name: str) -> Any:
    model = registered_model(client, name)
    if model is None:
        names = [model.name for model in client.search_registered_models()]
        raise UserError(
            f"No model named '{name}' is registered.{did_you_mean(name, names)} Train it first, or "
            "set CLINRAY_HOME or MLFLOW_TRACKING_URI to the store that has it."
        )
    return model


def _holds_a_model(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / "MLmodel").exists()


def _fetch(uri: str, folder: Path) -> Path:
    with mlflow_client():
        from mlflow.artifacts import download_artifacts

        # With no destination, files on this machine are used where they are.
        destination = None if uri.startswith("file:") else str(folder)
        try:
            return Path(download_artifacts(uri, dst_path=destination, tracking_uri=tracking_uri()))
        except OSError:
            raise UserError(f"The model's files at {uri} cannot be read. Restore them.") from None


def _open(folder: Path) -> Bundle | ExpanderBundle:
    return open_bundle(folder if (folder / MANIFEST).exists() else folder / IN_MLFLOW_MODEL)


def _unregistered(folder: Path, reference: str) -> Found:
    bundle = _open(folder)
    # MLflow leaves this file in a model downloaded from its registry.
    if (meta := folder / "registered_model_meta").exists():
        registered = yaml.safe_load(meta.read_bytes())
        return Found(bundle, registered["model_name"], str(registered["model_version"]), reference)
    return Found(bundle, bundle.name, bundle.manifest.run_id, reference)
