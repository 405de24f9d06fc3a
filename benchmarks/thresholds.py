"""How far above the optimum the searched thresholds cost, on simulated, miscalibrated scores.

The true probabilities are known, so the optimum and the expected cost on new cases are too.
"""

import numpy as np
import typer
from scipy.special import expit, logit

from clinray.decisions.candidates import Contest
from clinray.decisions.costs import REVIEW, Costs
from clinray.decisions.cuts import Cuts
from clinray.decisions.limits import Limits
from clinray.decisions.policy import analytic
from clinray.decisions.scale import as_probabilities
from clinray.decisions.search import search_thresholds

COSTS = Costs(false_positive=10, false_negative=5, review=1).prices("01", two_sided=True)
DISTORTIONS = [
    lambda p: expit(3 * logit(p)),
    lambda p: expit(0.5 * logit(p) - 1.5),
    lambda p: p**3,
    lambda p: p + 0.075 * np.sin(4 * np.pi * p),
]


def excess(decisions: np.ndarray, truth: np.ndarray) -> float:
    no, yes = COSTS.false_negative * truth, COSTS.false_positive * (1 - truth)
    cost = np.where(decisions == REVIEW, COSTS.review, np.where(decisions == 1, yes, no))
    return cost.mean() / np.minimum(np.minimum(no, yes), COSTS.review).mean() - 1


def main(seeds: int = 10) -> None:
    random = np.random.default_rng(0)
    unseen = expit(random.normal(-0.5, 2.2, 400_000))
    for cases in (300, 2_000, 20_000):
        excesses: dict[str, list[float]] = {}
        for distort in DISTORTIONS * seeds:
            truth = expit(random.normal(-0.5, 2.2, cases))
            labels = (random.random(cases) < truth).astype(int)
            raw, new = as_probabilities(distort(truth)), as_probabilities(distort(unseen))
            policy = search_thresholds(Contest(raw, labels, COSTS, Limits())).policy
            exact = Cuts(raw, labels, COSTS, Limits()).optimum()
            decisions = {
                "clinray": policy.decide(new),
                "the sample's exact optimum": exact.decide(new, COSTS),
                "0.2 and 0.9, uncalibrated": analytic(COSTS).decide(new, COSTS),
            }
            for name, called in decisions.items():
                excesses.setdefault(name, []).append(excess(called, unseen))
        print(f"\n{cases:,} cases: mean and worst excess of {seeds * len(DISTORTIONS)} runs")
        for name, values in excesses.items():
            print(f"  {name:<30}{np.mean(values):7.1%}{np.max(values):7.1%}", flush=True)


if __name__ == "__main__":
    typer.run(main)
