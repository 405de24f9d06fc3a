"""When to trust a guess: the classifiers' calibration and thresholds, over "wrong" and "right"."""

import numpy as np
import pandas as pd

from clinray.acronyms.choices import SENSE, Choices
from clinray.acronyms.expander import as_two_classes
from clinray.acronyms.lesson import Reader
from clinray.acronyms.settings import StudySettings
from clinray.acronyms.spotting import contexts_of
from clinray.decisions.calibration import Calibrator
from clinray.decisions.candidates import Contest, can_calibrate
from clinray.decisions.costs import Prices
from clinray.decisions.policy import Policy, analytic
from clinray.decisions.search import search_thresholds
from clinray.runtime.progress import log

MOST_CASES = 4000
MOST_OF_AN_ACRONYM = 10
# Of the cases, as notes have senses that no inventory lists.
WITHHELD_SHARE = 0.1
# A guess is never thrown away as surely wrong: somebody still has to find the sense.
NEVER = 1e6


def choose_policy(
    settings: StudySettings, reader: Reader, choices: Choices, examples: pd.DataFrame
) -> Policy:
    """`examples` are held out. They are drawn as often as their senses are expected."""
    costs, senses = settings.costs, choices.senses
    prices = Prices(mistakes=[[0, costs.mistake], [NEVER, 0]], review=costs.review, two_sided=True)
    cases = examples[examples["row"].map(senses["role"]) == SENSE]
    right = confidence = pd.Series(dtype=int)
    if len(cases):
        weights = cases["row"].map(senses["prior"]) / cases.groupby("row")["row"].transform("size")
        weights *= cases.groupby("acronym")["row"].transform("size").clip(upper=MOST_OF_AN_ACRONYM)
        random = np.random.default_rng(0)
        size = min(len(cases), MOST_CASES)
        cases = cases.iloc[random.choice(len(cases), size, p=weights / weights.sum())]
        withheld = np.where(random.random(size) < WITHHELD_SHARE, cases["row"], -1)
        features = reader.features(contexts_of(cases, settings.context_words))
        guesses = choices.guess(features, cases["acronym"], withheld)
        right, confidence = guesses["row"] == cases["row"].to_numpy(), guesses["confidence"]
    labels = right.to_numpy(int)
    if can_calibrate(labels):
        contest = Contest(as_two_classes(confidence), labels, prices, settings.limits)
        return search_thresholds(contest).policy
    log.warning("Too few held-out guesses are wrong, or right, to calibrate on. Add articles.")
    return Policy(
        calibrator=Calibrator(method="none"),
        thresholds=analytic(prices),
        prices=prices,
        limits=settings.limits,
    )
