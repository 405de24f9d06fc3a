"""Retrieval and a judge together, in a folder: from notes to each concept's answer."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from clinray.concepts.entailment import Entailment
from clinray.concepts.lists import Concept
from clinray.concepts.local import LocalJudge
from clinray.concepts.remote import RemoteJudge, request_of
from clinray.concepts.retrieval import Retriever, thresholds_for
from clinray.concepts.server import Estimate, Server, all_answered
from clinray.concepts.settings import JudgingSettings
from clinray.concepts.verdicts import UNMENTIONED, Failure, Judge, Question, Verdict
from clinray.encoder.hub import find_encoder
from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import EncoderSettings
from clinray.runtime.files import Location, checksums_of, copy_tree, locate

CONFIG, ENCODER, JUDGE = "concepts.json", "retriever", "judge"
NOTES_SAMPLED = 100
LOGISTICS = {"judge": {"concurrency", "timeout", "retries", "allow_hosts"}, "judge_folder": True}


class Config(JudgingSettings):
    concepts: tuple[Concept, ...]
    thresholds: tuple[float, ...]
    judge_folder: str | None = None  # if it is not in this one
    weights: str = ""  # a fingerprint of the local models


@dataclass(frozen=True)
class Annotated:
    """`verdicts` has, for each note, those by concept that are more than "not mentioned". The
    counts are of pairs of a sentence and a concept, for each note."""

    verdicts: list[dict[int, Verdict | Failure]]
    pairs: np.ndarray
    judged: np.ndarray

    def whole(self) -> list[dict[int, Verdict]]:
        all_answered([verdict for note in self.verdicts for verdict in note.values()])
        return [{n: v for n, v in note.items() if isinstance(v, Verdict)} for note in self.verdicts]


@dataclass(frozen=True, repr=False)
class Annotator:
    """It loads its models on first use."""

    folder: Location
    config: Config

    @classmethod
    def build(
        cls, settings: JudgingSettings, concepts: Sequence[Concept], folder: Location, whole: bool
    ) -> Self:
        """If `whole`, the folder gets its own copy of a local judge."""
        folder.mkdir(parents=True, exist_ok=True)
        encoder = EncoderSettings(encoder=settings.retrieval.encoder, pooling="mean")
        weights, source = import_encoder(encoder, folder / ENCODER), None
        if settings.judge.url is None:
            source = find_encoder(settings.judge.model)
            weights += "".join(checksums_of(source).values())
            if whole:
                copy_tree(source, folder / JUDGE)
        config = Config(
            judge=settings.judge,
            retrieval=settings.retrieval,
            concepts=tuple(concepts),
            thresholds=(settings.retrieval.threshold,) * len(concepts),
            judge_folder=str(source) if source and not whole else None,
            weights=weights,
        )
        return cls(folder, config)

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls(folder, Config.read(folder / CONFIG))

    def save(self) -> None:
        (self.folder / CONFIG).write_bytes(self.config.model_dump_json().encode())

    def __reduce__(self) -> tuple:
        return type(self), (self.folder, self.config)

    @property
    def fingerprint(self) -> str:
        """Of all that decides an answer."""
        decisive = self.config.model_dump_json(exclude=LOGISTICS)  # type: ignore[arg-type]
        return hashlib.sha256(decisive.encode()).hexdigest()[:16]

    @cached_property
    def retriever(self) -> Retriever:
        return Retriever(self.folder / ENCODER, self.config.retrieval, self.config.concepts)

    @cached_property
    def judge(self) -> Judge:
        settings, kept = self.config.judge, self.config.judge_folder
        if settings.url:
            return RemoteJudge(Server(settings))
        return LocalJudge(Entailment(locate(kept) if kept else self.folder / JUDGE, settings.model))

    def with_thresholds(self, thresholds: Sequence[float]) -> Self:
        return replace(
            self, config=self.config.model_copy(update={"thresholds": tuple(thresholds)})
        )

    def fitted_to(self, sample: Callable[[int], list[str]]) -> Self:
        """The published rules rank notes against each other. Here a sample sets each concept's
        threshold once, so that a note's answers never depend on the notes beside it."""
        settings = self.config.retrieval
        if settings.rule not in ("top", "share") or not (notes := sample(settings.sample)):
            return self
        closest = np.array([c.max(0, initial=-1) for _, c in self.retriever.closeness(notes)])
        shares = np.full(len(self.config.concepts), settings.top)
        if settings.rule == "share":
            unfiltered = self.with_thresholds(np.full(len(shares), -1.0).tolist())
            unfiltered.estimate(notes[:NOTES_SAMPLED], sum(map(len, notes)))
            judged = unfiltered(notes).whole()
            found = [n for note in judged for n, v in note.items() if v.answer != "no"]
            shares = np.bincount(np.array(found, int), minlength=len(shares)) / len(notes)
        return self.with_thresholds(thresholds_for(closest, shares))

    def questions(self, notes: Sequence[str]) -> list[tuple[int, dict[int, Question]]]:
        """For each note, how many sentences it has, and its questions by concept."""
        thresholds, retriever = np.array(self.config.thresholds), self.retriever
        return [
            (len(sentences), retriever.questions(note, sentences, closeness, thresholds))
            for note, (sentences, closeness) in zip(notes, retriever.closeness(notes), strict=True)
        ]

    def questions_about(self, texts: Sequence[str], concepts: Sequence[int]) -> list[Question]:
        """One for each text, about its own concept. It may have no sentences."""
        thresholds, retriever, questions = np.array(self.config.thresholds), self.retriever, []
        for text, n, found in zip(texts, concepts, retriever.closeness(texts), strict=True):
            asked = retriever.questions(text, *found, thresholds, only=n)
            questions.append(asked.get(n) or Question(text, self.config.concepts[n], {}, 0))
        return questions

    def estimate(self, notes: list[str], characters: int) -> Estimate | None:
        """Tell what a server would be asked about so many characters of notes like these."""
        if not self.config.judge.url:
            return None
        requests = [request_of(q) for _, asked in self.questions(notes) for q in asked.values()]
        return Server(self.config.judge).estimate(
            requests, characters / max(1, sum(map(len, notes)))
        )

    def __call__(self, notes: Sequence[str]) -> Annotated:
        asked = self.questions(notes)
        verdicts = iter(self.judge([q for _, questions in asked for q in questions.values()]))
        return Annotated(
            verdicts=[
                {n: verdict for n in questions if (verdict := next(verdicts)) != UNMENTIONED}
                for _, questions in asked
            ],
            pairs=np.array([count * len(self.config.concepts) for count, _ in asked], np.int64),
            judged=np.array(
                [sum(len(q.sentences) for q in a.values()) for _, a in asked], np.int64
            ),
        )
