"""What each format version wrote still opens, and means the same. All of it is synthetic."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import clinray
from clinray.registry.versions import find_model

VERSIONS = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("kind", ["ngram", "hierarchical", "concepts"])
def test_a_bundle_gives_its_old_results_on_its_old_records(stored, kind, tmp_path):
    bundle, old = stored / kind / "bundle", pd.read_parquet(stored / kind / "scored/predictions")
    new = pd.read_parquet(clinray.score(bundle, stored / "records", tmp_path / "out").predictions)
    same = ["example_id", "prediction", "p_1", "input_hash"]
    pd.testing.assert_frame_equal(new[same], old[same], atol=2e-3)
    assert clinray.score(bundle, stored / "records", stored / kind / "scored").skipped == len(old)


def test_an_expander_gives_its_old_results(stored, tmp_path):
    folder = stored / "expander"
    new = clinray.acronyms_expand(folder / "bundle", folder / "notes.csv", tmp_path / "out")
    old = pd.read_parquet(folder / "expanded/expansions")
    assert len(old) == 2
    pd.testing.assert_frame_equal(pd.read_parquet(new.expansions), old, atol=2e-3)


def test_old_answers_are_laid_over_and_fit_their_task(stored, tmp_path):
    assert clinray.current(stored / "ngram/scored", tmp_path / "now.parquet").answered == 3
    recipe = find_model(stored / "ngram/bundle", tmp_path).bundle.manifest.task.recipe
    assert set(pd.read_parquet(stored / "ngram/scored/queued")["recipe"]) == {recipe.fingerprint}
