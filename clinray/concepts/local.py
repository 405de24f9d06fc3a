"""The default judge: rules where a concept stands word for word, and entailment elsewhere."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from clinray.concepts.assertion import assertion_at, premises_of
from clinray.concepts.mentions import mentions
from clinray.concepts.sentences import Sentence
from clinray.concepts.verdicts import UNMENTIONED, Question, Reason, Verdict

# A concept's log-odds. Entailment alone misses paraphrases, and closeness alone is blind to "not".
ENTAILMENT, CLOSENESS, DOUBT = 0.55, 10.0, 4.0
CLOSE_ENOUGH = 0.45  # past this cosine, the topic is the same and only entailment tells
ROUNDING = 0.25
MOST_QUOTES = 3
PRONOUN = re.compile(r"(?i)\bs?he\b")

Finding = tuple[Reason, Sentence]


class Reading(NamedTuple):
    """One premise of one question, for the entailment model."""

    question: int
    sentence: Sentence
    reason: Reason  # if it is entailed
    pair: tuple[str, str]
    prior: float


class LocalJudge:
    def __init__(self, entailment: Callable[[Sequence[tuple[str, str]], bool], np.ndarray]) -> None:
        self.entailment = entailment

    def __call__(self, questions: Sequence[Question]) -> list[Verdict]:
        findings = [[(r, s) for s in q.sentences for r in literal(q, s)] for q in questions]
        unread = [unsettled(question) for question in questions]
        # The closest sentences go first, since one yes settles a question.
        start, end = 0, 1
        while still_open := [
            n
            for n, found in enumerate(findings)
            if len(unread[n]) > start and all(reason != Reason.STATED for reason, _ in found)
        ]:
            asked = [
                reading
                for n in still_open
                for sentence in unread[n][start:end]
                for reading in readings_of(n, questions[n], sentence)
            ]
            odds = self._log_odds(asked, exact=False)
            # So that rounding, which differs with the batch, decides nothing.
            near = np.flatnonzero(abs(odds) < ROUNDING)
            odds[near] = self._log_odds([asked[n] for n in near], exact=True)
            for reading in compress(asked, odds > 0):
                findings[reading.question].append((reading.reason, reading.sentence))
            start, end = end, 4 * end
        return list(map(_verdict, findings))

    def _log_odds(self, readings: list[Reading], exact: bool) -> np.ndarray:
        places = {pair: n for n, pair in enumerate(dict.fromkeys(r.pair for r in readings))}
        logits = self.entailment(list(places), exact)[[places[r.pair] for r in readings]]
        return evidence(logits) + np.array([reading.prior for reading in readings])


def evidence(logits: Any) -> Any:
    """From the entailment model's (pairs, labels)."""
    return ENTAILMENT * (logits[:, 0] - logits[:, 2])


def unsettled(question: Question) -> list[Sentence]:
    """The sentences that the rules leave to the model."""
    return [sentence for sentence in question.sentences if not any(literal(question, sentence))]


def literal(question: Question, sentence: Sentence) -> Iterator[Reason]:
    text = question.note[sentence.start : sentence.end]
    for span in mentions(text, question.concept):
        of_a_relative = sentence.family and not question.concept.is_about_family
        reason = assertion_at(text, *span, of_anyone=question.concept.is_about_family)
        yield Reason.RELATIVE if of_a_relative else reason


def readings_of(number: int, question: Question, sentence: Sentence) -> list[Reading]:
    text, concept = question.note[sentence.start : sentence.end], question.concept
    if text.rstrip(", ").endswith(":"):  # a bare heading
        return []
    hypothesis = concept.hypothesis
    if concept.is_about_family:
        premises = {Reason.STATED: "Family history: " * sentence.family + text}
        hypothesis = concept.sentence
    else:
        premises = {Reason.RELATIVE: text} if sentence.family else premises_of(text)
    named = "the patient" if "patient" in hypothesis else r"\g<0>"
    # Each sentence is one more chance of a false yes, so a long note takes stronger evidence.
    prior = (
        CLOSENESS * min(question.sentences[sentence], CLOSE_ENOUGH)
        - DOUBT
        - math.log(question.among)
    )
    return [
        Reading(number, sentence, reason, (PRONOUN.sub(named, premise), hypothesis), prior)
        for reason, premise in premises.items()
    ]


def _verdict(findings: list[Finding]) -> Verdict:
    reason = min((reason for reason, _ in findings), key=lambda r: r.rank, default=None)
    if reason is None:
        return UNMENTIONED
    quotes = dict.fromkeys((s.start, s.end) for found, s in findings if found == reason)
    return Verdict(reason, tuple(quotes)[:MOST_QUOTES])
