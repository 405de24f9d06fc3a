import re

import numpy as np
import pandas as pd
import pytest

import clinray
from clinray.decisions.calibration import Calibrator
from clinray.decisions.costs import Costs
from clinray.decisions.limits import Limits
from clinray.decisions.policy import Policy, Thresholds
from clinray.reports.metrics import Outcome, bootstrap
from clinray.reports.plots import cost_curve

POLICY = Policy(
    calibrator=Calibrator(method="none"),
    thresholds=Thresholds(lower=0.2, upper=0.9),
    prices=Costs(false_positive=10, false_negative=5, review=1).prices("01", two_sided=True),
    limits=Limits(),
)


def outcome(scores, labels):
    return Outcome(POLICY, np.column_stack([1 - np.array(scores), scores]), np.array(labels))


SMALL = outcome([0.05, 0.1, 0.3, 0.7, 0.95, 0.99], [0, 1, 0, 1, 0, 1])


def test_figures_of_a_case_worked_on_paper():
    assert SMALL.measure(np.ones(6)) == pytest.approx(
        {
            "auroc": 6 / 9,
            "auprc": (1 + 2 / 3 + 3 / 5) / 3,
            "brier": (0.05**2 + 0.9**2 + 0.3**2 + 0.3**2 + 0.95**2 + 0.01**2) / 6,
            "cost": (5 + 1 + 1 + 10) / 6,
            "cost_without_review": (5 + 10) / 6,
            "review_share": 2 / 6,
            "accuracy": 2 / 4,
            "accuracy_without_review": 4 / 6,
            "ppv": 1 / 2,
            "npv": 1 / 2,
            "sensitivity": 2 / 3,
        }
    )


def test_the_cost_curve_runs_from_no_review_through_the_policy_to_all():
    shares, costs = cost_curve(SMALL)
    assert shares[[0, 2, 6]] == pytest.approx([0, 2 / 6, 1])
    assert costs[[0, 2, 6]] == pytest.approx([15 / 6, 17 / 6, 1])


def test_intervals_have_the_binomial_width_and_count_a_patient_once():
    scores = np.random.default_rng(0).random(200)
    labels = (np.random.default_rng(1).random(200) < scores).astype(int)
    repeated = {"model": outcome(scores.repeat(5), labels.repeat(5))}
    share = bootstrap(repeated, np.arange(200).repeat(5))["model"]["review_share"]
    width = 2 * 1.96 * np.sqrt(share.value * (1 - share.value) / 200)
    assert share.high - share.low == pytest.approx(width, rel=0.15)


def test_twenty_right_of_twenty_is_no_certainty():
    perfect = outcome([0.99] * 20 + [0.01] * 30, [1] * 20 + [0] * 30)
    figures = bootstrap({"model": perfect}, np.arange(50))["model"]
    assert (figures["ppv"].low, figures["ppv"].high) == pytest.approx((0.025 ** (1 / 20), 1))
    assert figures["review_share"].high == pytest.approx(1 - 0.025 ** (1 / 50))


def test_the_page_stands_alone_and_shows_the_figures(hierarchical):
    page = hierarchical.report.read_text()
    sources = re.findall(r'(?:src|href)="(.{0,20})', page)
    assert sources == ["data:image/svg+xml;b"] * 4
    for name in ("test_auroc", "baseline_auroc", "test_cost", "test_cost_without_review"):
        assert f"{hierarchical.metrics[name]:.3f}" in page
    before, after = (
        list(map(int, re.findall(r">(\d+)</td>", table)))
        for table in re.findall(r'class="confusion">(.*?)</table>', page, re.DOTALL)
    )
    assert sum(before) == sum(after)
    assert (after[2] + after[5]) / sum(after) == hierarchical.metrics["test_review_share"]


def test_class_names_stay_text_through_three_classes(task_file, labelled, save, tmp_path):
    names = ["<script>alert(1)</script>", r"$\oops{$", "_naïve/3"]
    kinds = np.select(
        [labelled["heart_failure"] == 1, labelled["text"].str.contains("hernia")], [0, 1], 2
    )
    notes = save(labelled.assign(heart_failure=np.array(names)[kinds]))
    trained = clinray.train(task_file("odd"), notes)
    page = trained.report.read_text("utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert trained.lower is None and trained.metrics["test_auroc"] > 0.9
    rows = pd.read_parquet(clinray.score("odd/1", notes, tmp_path / "out").predictions)
    assert set(rows["prediction"].dropna()) == set(names)
    assert rows[[f"p_{name}" for name in names]].sum(axis=1).to_numpy() == pytest.approx(1)
