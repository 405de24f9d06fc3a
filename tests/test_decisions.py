from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

import clinray
from clinray import UserError
from clinray.decisions.calibration import fit_calibrator, methods_for
from clinray.decisions.candidates import Contest
from clinray.decisions.costs import REVIEW, Costs, Limits
from clinray.decisions.cuts import Cuts, LimitsNotMet
from clinray.decisions.policy import Thresholds, analytic
from clinray.decisions.search import TRIALS, search_thresholds

COSTS = Costs(false_positive=10, false_negative=5, review=1)
DISTORTIONS = {
    "overconfident": lambda p: expit(3 * logit(p)),
    "shifted": lambda p: expit(0.5 * logit(p) - 1.5),
    "wavy": lambda p: p + 0.075 * np.sin(4 * np.pi * p),
    "margins": lambda p: 40 * logit(p) + 300,
}


def simulate(n, seed):
    """True probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    truth = expit(random.normal(-0.5, 2.2, n))
    return truth, (random.random(n) < truth).astype(int)


def two_columns(p):
    return np.column_stack([1 - p, p])


def expected_cost(decisions, truth, costs=COSTS):
    by_decision = [costs.false_negative * truth, costs.false_positive * (1 - truth)]
    return np.select([decisions == 0, decisions == 1], by_decision, costs.review).mean()


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_searched_thresholds_cost_within_3_percent_of_the_optimum(save, distortion):
    distort = DISTORTIONS[distortion]
    truth, labels = simulate(5000, seed=1)
    file = save(pd.DataFrame({"score": distort(truth), "label": labels}))
    found = clinray.thresholds(scores=file, **COSTS.model_dump())

    def decide(scores):
        return np.select([scores < found.lower, scores > found.upper], [0, 1], REVIEW)

    assert found.cost == pytest.approx(COSTS.of(decide(distort(truth)), labels, True).mean())
    unseen, _ = simulate(400_000, seed=2)
    optimum = np.minimum(np.minimum(5 * unseen, 10 * (1 - unseen)), 1).mean()
    assert expected_cost(decide(distort(unseen)), unseen) < 1.03 * optimum
    naive = analytic(COSTS, True).decide(two_columns(distort(unseen)))
    assert expected_cost(naive, unseen) > expected_cost(decide(distort(unseen)), unseen)


def test_the_published_costs_give_the_published_thresholds():
    assert analytic(COSTS, True) == Thresholds(lower=0.2, upper=0.9)


def test_where_review_costs_too_much_nothing_is_reviewed():
    truth, labels = simulate(1000, seed=3)
    costs = Costs(false_positive=10, false_negative=5, review=6)
    search = search_thresholds(Contest(two_columns(truth), labels, costs, Limits(), True))
    assert not (search.policy.decide(two_columns(truth)) == REVIEW).any()
    assert len(search.trials) == TRIALS
    assert set(search.trials["method"]) == set(methods_for(1000, 2))


def test_limits_hold_on_the_calibration_cases():
    truth, labels = simulate(2000, seed=4)
    raw = two_columns(DISTORTIONS["overconfident"](truth))
    limits = Limits(max_review=0.32, min_ppv=0.93, min_npv=0.82, min_sensitivity=0.7)
    decisions = search_thresholds(Contest(raw, labels, COSTS, limits, True)).policy.decide(raw)
    assert 0.2 < (decisions == REVIEW).mean() <= 0.32
    assert labels[decisions == 1].mean() >= 0.93
    assert 1 - labels[decisions == 0].mean() >= 0.82
    assert (decisions[labels == 1] != 0).mean() >= 0.7


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_ppv": 0.99}, r"min_ppv is 0.99, and the best .* is 0\.800"),
        ({"min_ppv": 0.8, "min_npv": 0.8, "max_review": 0.1}, r"the others take 0\.333"),
    ],
)
def test_a_limit_out_of_reach_says_how_near_it_came(limits, message):
    scores = np.repeat([0.2, 0.5, 0.8], 10)
    labels = np.repeat([1, 0, 1, 0, 1, 0], [2, 8, 5, 5, 8, 2])
    with pytest.raises(UserError, match=message):
        search_thresholds(Contest(two_columns(scores), labels, COSTS, Limits(**limits), True))


@given(
    st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=40),
    st.tuples(*[st.integers(1, 9)] * 3),
    st.sampled_from([None, 0, 0.1, 0.35]),
    st.sampled_from([None, 0.5]),
)
def test_the_exact_optimum_equals_brute_force(cases, prices, max_review, min_ppv):
    raw = two_columns(np.array([score for score, _ in cases]) / 10)
    labels = np.array([label for _, label in cases], int)
    costs = Costs(false_positive=prices[0], false_negative=prices[1], review=prices[2])

    def cost(thresholds):
        decisions = thresholds.decide(raw)
        called = labels[decisions == 1]
        precise = min_ppv is None or (len(called) >= 10 and called.mean() >= min_ppv)
        few = max_review is None or (decisions == REVIEW).mean() <= max_review + 1e-12
        return costs.of(decisions, labels, True).sum() if precise and few else np.inf

    edges = np.arange(10) / 10 + 0.05
    best = min(cost(Thresholds(lower=a, upper=b)) for a, b in product(edges, edges) if a <= b)
    cuts, limits = Cuts(raw, labels, True), Limits(max_review=max_review, min_ppv=min_ppv)
    if np.isinf(best):
        with pytest.raises(LimitsNotMet):
            cuts.optimum(costs, limits)
    else:
        assert cost(cuts.optimum(costs, limits)) == best


def test_many_classes_are_calibrated_and_a_wrong_class_costs_the_larger_error():
    random = np.random.default_rng(5)
    logits = random.normal(0, 3, (4000, 4))
    truth = softmax(logits, axis=1)
    labels = random.multinomial(1, truth).argmax(axis=1)
    raw = softmax(2.5 * logits + [2, 0, 0, -1], axis=1)
    policy = search_thresholds(Contest(raw, labels, COSTS, Limits(), False)).policy
    assert np.abs(policy.calibrator(raw) - truth).mean() < 0.01
    risks = 10 * (1 - truth[np.arange(4000), policy.decide(raw)])
    cost = np.where(policy.decide(raw) == REVIEW, 1, risks).mean()
    assert cost < 1.03 * np.minimum(10 * (1 - truth.max(axis=1)), 1).mean()


@pytest.mark.parametrize("method", methods_for(1000, 2))
@given(seed=st.integers(0, 1000), sign=st.sampled_from([-1, 0, 1, 50]))
def test_calibration_never_reorders_cases_or_reaches_certainty(method, seed, sign):
    random = np.random.default_rng(seed)
    scores = random.random(60).round(2)
    labels = (random.random(60) < expit(sign * 4 * (scores - 0.5))).astype(int)
    calibrator = fit_calibrator(method, two_columns(scores), labels)
    calibrated = calibrator(two_columns(np.linspace(0, 1, 101)))
    assert (np.diff(calibrated[:, 1]) >= 0).all()
    assert calibrated.min() > 0 and calibrated.max() < 1
    assert calibrated.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("scores", [[0.0, 1.0], [0.5, 0.5]], ids=["only 0 and 1", "all equal"])
def test_degenerate_scores_get_thresholds_that_cost_what_is_reported(save, scores):
    labels = np.tile([0, 1], 50)
    scores = np.tile(scores, 50)
    found = clinray.thresholds(
        scores=save(pd.DataFrame({"score": scores, "label": labels})), **COSTS.model_dump()
    )
    decisions = np.select([scores < found.lower, scores > found.upper], [0, 1], REVIEW)
    assert found.cost == COSTS.of(decisions, labels, True).mean() == (scores[0] == scores[1])
