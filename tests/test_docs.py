import os
import re
import subprocess
import sys
from inspect import isclass
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest

from clinray.runtime.settings import Settings
from clinray.tasks.files import load_task
from clinray.tasks.task import Task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    found = [re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES]
    return [block for page in found for block in page]


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text.split()[1])
def test_task_files_load(save, text):
    assert load_task(save(text, "task.yaml")).name == text.split()[1]


def test_the_python_examples_run(save, labelled, new_notes, tmp_path, monkeypatch):
    save(blocks("yaml")[0], "task.yaml")
    save(labelled.rename(columns={"heart_failure": "t_stage"}), "labelled.csv")
    save(new_notes, "new.csv")
    monkeypatch.delenv("CLINRAY_HOME")
    script = "\n".join([*blocks("python"), "print(answers['needs_review'].sum())"])
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert re.fullmatch(rf"(\d+) of {len(new_notes)} need review\n\1\n", ran.stdout), ran.stderr


def keys_of(settings, prefix=""):
    for name, field in settings.model_fields.items():
        kinds = get_args(field.annotation) or [field.annotation]
        sections = [kind for kind in kinds if isclass(kind) and issubclass(kind, Settings)]
        # A label's codes are one key, with one form.
        for section in sections if not prefix.startswith("label") else ():
            yield from keys_of(section, f"{prefix}{name}.")
        if not sections or prefix.startswith("label"):
            yield prefix + name, field.default


def test_every_key_is_documented_with_its_default():
    page = (ROOT / "docs/tasks.md").read_text()
    for key, default in keys_of(Task):
        assert f"`{key}`" in page
        if (
            default != ""
            and isinstance(default, int | float | str)
            and not key.startswith(("columns.", "model.kind"))
        ):
            assert re.search(rf"`{key}` \| [^|]*\b{default}\b", page, re.IGNORECASE), key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("CLINRAY_HOME")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    script = ["bash", "-ec", "\n".join(blocks("sh"))]
    ran = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "50 skipped as done" in ran.stdout
    assert set(pd.read_csv(tmp_path / "current.csv")["decided_by"].dropna()) == {"model", "person"}
