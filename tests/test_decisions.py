from contextlib import suppress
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
from clinray.decisions.costs import REVIEW, Costs
from clinray.decisions.cuts import Cuts, LimitsNotMet
from clinray.decisions.limits import Limits
from clinray.decisions.policy import Thresholds, analytic
from clinray.decisions.search import TRIALS, search_thresholds

COSTS = Costs(false_positive=10, false_negative=5, review=1)
PRICES = COSTS.prices("01", two_sided=True)
GIVEN = COSTS.model_dump(exclude={"matrix"})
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
    found = clinray.thresholds(scores=file, **GIVEN)

    def decide(scores):
        return np.select([scores < found.lower, scores > found.upper], [0, 1], REVIEW)

    assert found.cost == pytest.approx(PRICES.of(decide(distort(truth)), labels).mean())
    unseen, _ = simulate(400_000, seed=2)
    optimum = np.minimum(np.minimum(5 * unseen, 10 * (1 - unseen)), 1).mean()
    assert expected_cost(decide(distort(unseen)), unseen) < 1.03 * optimum
    naive = analytic(PRICES).decide(two_columns(distort(unseen)), PRICES)
    assert expected_cost(naive, unseen) > expected_cost(decide(distort(unseen)), unseen)


def test_the_published_costs_give_the_published_thresholds():
    assert analytic(PRICES) == Thresholds(lower=0.2, upper=0.9)


def test_where_review_costs_too_much_nothing_is_reviewed():
    truth, labels = simulate(1000, seed=3)
    costs = Costs(false_positive=10, false_negative=5, review=6).prices("01", two_sided=True)
    search = search_thresholds(Contest(two_columns(truth), labels, costs, Limits()))
    assert not (search.policy.decide(two_columns(truth)) == REVIEW).any()
    assert len(search.trials) == TRIALS
    assert set(search.trials["method"]) == set(methods_for(1000, 2))


def test_ray_tune_and_this_process_run_the_same_trials(on_ray, monkeypatch):
    truth, labels = simulate(600, seed=3)
    contest = Contest(two_columns(truth), labels, PRICES, Limits(max_review=0.3))
    tuned = search_thresholds(contest)
    monkeypatch.undo()
    monkeypatch.setattr("clinray.decisions.search.connect", None)
    here = search_thresholds(contest, aside=True)
    pd.testing.assert_frame_equal(tuned.trials, here.trials)
    assert tuned.policy == here.policy and here.trials["cost"].nunique() > TRIALS / 2


def test_limits_hold_on_the_calibration_cases():
    truth, labels = simulate(2000, seed=4)
    raw = two_columns(DISTORTIONS["overconfident"](truth))
    limits = Limits(max_review=0.32, min_ppv=0.93, min_npv=0.82, min_sensitivity=0.7)
    decisions = search_thresholds(Contest(raw, labels, PRICES, limits)).policy.decide(raw)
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
        search_thresholds(Contest(two_columns(scores), labels, PRICES, Limits(**limits)))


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
    costs = costs.prices("01", two_sided=True)

    def cost(thresholds):
        decisions = thresholds.decide(raw, costs)
        called = labels[decisions == 1]
        precise = min_ppv is None or (len(called) >= 10 and called.mean() >= min_ppv)
        few = max_review is None or (decisions == REVIEW).mean() <= max_review + 1e-12
        return costs.of(decisions, labels).sum() if precise and few else np.inf

    edges = np.arange(10) / 10 + 0.05
    best = min(cost(Thresholds(lower=a, upper=b)) for a, b in product(edges, edges) if a <= b)
    cuts = Cuts(raw, labels, costs, Limits(max_review=max_review, min_ppv=min_ppv))
    if np.isinf(best):
        with pytest.raises(LimitsNotMet):
            cuts.optimum()
    else:
        assert cost(cuts.optimum()) == best


def test_many_classes_are_calibrated_and_a_wrong_class_costs_the_larger_error():
    random = np.random.default_rng(5)
    logits = random.normal(0, 3, (4000, 4))
    truth = softmax(logits, axis=1)
    labels = random.multinomial(1, truth).argmax(axis=1)
    raw = softmax(2.5 * logits + [2, 0, 0, -1], axis=1)
    policy = search_thresholds(Contest(raw, labels, COSTS.prices("abcd", False), Limits())).policy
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
        scores=save(pd.DataFrame({"score": scores, "label": labels})), **GIVEN
    )
    decisions = np.select([scores < found.lower, scores > found.upper], [0, 1], REVIEW)
    assert found.cost == PRICES.of(decisions, labels).mean() == (scores[0] == scores[1])


def searched_here(contest):
    return search_thresholds(contest, aside=True).policy


def test_a_costly_miss_that_a_small_sample_lacks_is_still_priced_in():
    costs = Costs(false_positive=5, false_negative=50, review=1)
    unseen, _ = simulate(50_000, seed=0)
    optimum = np.minimum(np.minimum(50 * unseen, 5 * (1 - unseen)), 1).mean()
    ratios = []
    for seed in range(1, 31):
        truth, labels = simulate(150, seed)
        contest = Contest(two_columns(truth), labels, costs.prices("01", True), Limits())
        decisions = searched_here(contest).decide(two_columns(unseen))
        ratios.append(expected_cost(decisions, unseen, costs) / optimum)
    assert np.mean(ratios) < 1.05 and max(ratios) < 1.25


def test_thresholds_follow_the_labels_where_the_calibrator_cannot():
    truth, labels = simulate(5000, seed=6)
    raw = two_columns(DISTORTIONS["overconfident"](truth))
    policy = searched_here(Contest(raw, labels, PRICES, Limits(), only="none"))
    assert policy.thresholds.lower < 0.05 and policy.thresholds.upper > 0.99


def breaches(limits, runs=100):
    """How often the limits were stated, and how often one of them then failed on new cases."""
    unseen, _ = simulate(100_000, seed=0)
    stated = failed = 0
    for seed in range(1, runs + 1):
        truth, labels = simulate(1500, seed)
        with suppress(LimitsNotMet):
            contest = Contest(two_columns(truth), labels, PRICES, limits, only="sigmoid")
            called = searched_here(contest).decide(two_columns(unseen))
            stated += 1
            failed += (
                unseen[called == 1].mean() < (limits.min_ppv or 0)
                or 1 - unseen[called == 0].mean() < (limits.min_npv or 0)
                or unseen[called != 0].sum() / unseen.sum() < (limits.min_sensitivity or 0)
                or (called == REVIEW).mean() > (limits.max_review or 1)
            )
    return stated, failed


@pytest.mark.parametrize(
    "given",
    [{"min_ppv": 0.8, "max_review": 0.12}, {"min_npv": 0.93}, {"min_sensitivity": 0.95}],
    ids=str,
)
def test_a_limit_with_95_percent_confidence_holds_that_often(given):
    stated, failed = breaches(Limits(**given, confidence=0.95))
    assert stated >= 50 and failed <= 0.05 * stated
    stated, failed = breaches(Limits(**given), runs=40)
    assert failed > 0.15 * stated


def test_a_confidence_holds_with_many_classes():
    def cases(n, seed):
        random = np.random.default_rng(seed)
        truth = softmax(random.normal(0, 3, (n, 3)), axis=1)
        return truth, random.multinomial(1, truth).argmax(axis=1)

    unseen, _ = cases(50_000, seed=0)
    prices = Costs(false_positive=2, review=1).prices("abc", two_sided=False)
    for seed in range(1, 21):
        contest = Contest(*cases(1500, seed), prices, Limits(min_ppv=0.9, confidence=0.95))
        called = searched_here(contest).decide(unseen)
        assert 0.9 <= unseen[called != REVIEW, called[called != REVIEW]].mean() < 0.97


def test_a_cost_matrix_steers_away_from_the_costly_mistake():
    costs = Costs(false_positive=2, false_negative=3, review=1, matrix={"C": {"a": 100, "b": 100}})
    prices = costs.prices(["a", "b", "c"], two_sided=False)
    assert prices.mistakes == [[0, 3, 3], [3, 0, 3], [100, 100, 0]]
    probabilities = np.array([[0.9, 0.1, 0], [0.9, 0.05, 0.05], [0.2, 0.1, 0.7]])
    assert analytic(prices).decide(probabilities, prices).tolist() == [0, REVIEW, 2]
    assert prices.safest(probabilities)[0].tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ({"a": {"b": 1}}, "no cost for calling 'b' 'a'"),
        ({"a": {"z": 1}}, "no class 'z'"),
        ({"a": {"a": 1}}, "no mistake"),
    ],
)
def test_a_faulty_matrix_is_refused(matrix, message):
    with pytest.raises(UserError, match=message):
        Costs(review=1, matrix=matrix).prices("ab", two_sided=False)
