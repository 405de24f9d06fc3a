"""The default model: one encoder scores any context against any sense.

A sense's logit is its log prior, plus how much better its name fits than a random phrase does,
plus how like its examples the context is. "None of these" is the random phrase.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from safetensors.numpy import load, save
from scipy import sparse
from scipy.special import logsumexp, softmax

from clinray.acronyms.choices import NONE, SENSE, Choices
from clinray.acronyms.cloze import SCALE, Cloze, draw_pairs
from clinray.acronyms.lesson import ENCODER, Lesson
from clinray.acronyms.phrases import FEWEST_PATIENTS
from clinray.acronyms.settings import SharedSettings
from clinray.acronyms.spotting import contexts_of
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.texts import TextEncoder
from clinray.runtime.files import Location
from clinray.runtime.progress import log
from clinray.training.launch import fine_tune

BACKGROUND = "background.safetensors"
RANDOM_PHRASES = 1024
LIKENESS = SCALE / 2  # the weight of a sense's examples, beside its name
DOUBT = 5  # examples that a prior counts for


class Shared:
    def __init__(self, folder: Location) -> None:
        self.folder, self.encode = folder, TextEncoder(folder / ENCODER)

    @staticmethod
    def fit(settings: SharedSettings, lesson: Lesson, folder: Location) -> Choices:
        start = import_encoder(settings, folder / ENCODER)
        if len(pairs := draw_pairs(settings, lesson)):
            log.info("Fine-tuning on %s contexts.", f"{len(pairs):,}")
            problem = Cloze.of(pairs, folder / ENCODER, settings.dropout, lesson.work)
            kept = lesson.checkpoints and lesson.checkpoints / start
            fine_tune(problem, settings, problem.encoder, kept, lesson.on_curves)

        model, senses = Shared(folder), lesson.senses
        names = pd.concat([lesson.phrases["name"], senses["sense"]]).drop_duplicates()
        names = names.sample(min(len(names), RANDOM_PHRASES), random_state=settings.seed)
        (folder / BACKGROUND).write_bytes(save({"phrases": model.encode.unit(names.tolist())}))
        weights = model.weights_of(senses["sense"].tolist())
        weights[senses["role"] == NONE] = 0
        choices = Choices(senses.assign(bias=np.log(senses["prior"])), weights)

        def features(rows: pd.DataFrame) -> np.ndarray:
            return model.features(contexts_of(rows, settings.context_words))

        log.info("Reading %s examples and uses.", f"{len(lesson.examples) + len(lesson.uses):,}")
        choices = with_examples(choices, features(lesson.examples), lesson.examples["row"])
        uses = lesson.uses if settings.rounds else lesson.uses[:0]
        return adapted(choices, features(uses), uses["acronym"], settings.rounds)

    @cached_property
    def background(self) -> np.ndarray:
        return load((self.folder / BACKGROUND).read_bytes())["phrases"]

    def features(self, contexts: Sequence[str]) -> np.ndarray:
        """The context's vector, and last how well a random phrase fits it."""
        vectors = self.encode.unit(contexts)
        pieces = np.split(vectors, range(4096, len(vectors), 4096))
        fits = [logsumexp(SCALE * piece @ self.background.T, axis=1) for piece in pieces]
        usual = np.concatenate(fits) - np.log(len(self.background))
        return np.column_stack([vectors, usual]).astype(np.float32)

    def weights_of(self, senses: Sequence[str]) -> np.ndarray:
        names = self.encode.unit([sense.lower() for sense in senses])
        return np.column_stack([SCALE * names, -np.ones(len(names), np.float32)])


def with_examples(choices: Choices, features: np.ndarray, rows: pd.Series) -> Choices:
    """Move each sense towards its examples."""
    if not len(rows):
        return choices
    centre, shape = features[:, :-1].mean(0), (len(choices.senses), len(rows))
    members = sparse.csr_array(
        (np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), shape
    )
    return _moved(choices, members @ (features[:, :-1] - centre), members.sum(1), centre)


def adapted(choices: Choices, features: np.ndarray, acronyms: pd.Series, rounds: int) -> Choices:
    """Expectation and maximisation over unlabelled uses: estimate how common each sense is in these
    notes, and move it towards the uses that are likely its own. No use votes for itself.

    Further rounds gain no accuracy, and make wrong guesses confident.
    """
    if not len(acronyms):
        return choices
    centre, prior = features[:, :-1].mean(0), choices.senses["prior"].to_numpy()
    sums, counts = np.zeros_like(choices.weights[:, :-1]), np.zeros(len(prior))
    change, is_sense = np.zeros(len(prior)), (choices.senses["role"] == SENSE).to_numpy()
    for uses, rows, logits in choices.logits(features, acronyms):
        x, shares = features[uses, :-1] - centre, softmax(logits, axis=1)
        for _ in range(rounds):
            shares *= is_sense[rows]
            sums[rows], counts[rows] = shares.T @ x, shares.sum(0)
            change[rows] = np.log((counts[rows] / prior[rows] + DOUBT) / (len(x) + DOUBT))
            change[rows] *= is_sense[rows]
            others = x @ sums[rows].T - shares * (x * x).sum(1, keepdims=True)
            likeness = LIKENESS * others / (counts[rows] - shares + DOUBT)
            shares = softmax(logits + change[rows] + likeness, axis=1)
    senses = choices.senses.assign(bias=choices.senses["bias"] + change)
    return _moved(replace(choices, senses=senses), sums, counts, centre)


def _moved(choices: Choices, sums: np.ndarray, counts: np.ndarray, centre: np.ndarray) -> Choices:
    # The mean of one or two vectors could give a patient's words away.
    shifts = LIKENESS * sums * ((counts >= FEWEST_PATIENTS) / (counts + DOUBT))[:, None]
    senses = choices.senses.assign(bias=choices.senses["bias"] - shifts @ centre)
    return Choices(senses, choices.weights + np.pad(shifts, [(0, 0), (0, 1)]).astype(np.float32))
