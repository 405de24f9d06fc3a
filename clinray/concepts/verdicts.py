"""What a judge is asked, and what it answers."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from clinray.concepts.lists import Concept
from clinray.concepts.sentences import Sentence

ANSWERS = ("no", "uncertain", "yes")


class Reason(StrEnum):
    """Of several about one concept, the first here wins."""

    STATED = "stated"
    SUGGESTED = "suggested"
    DENIED = "denied"
    RELATIVE = "said of a relative"
    HYPOTHETICAL = "hypothetical"
    UNMENTIONED = "not mentioned"

    @property
    def answer(self) -> str:
        return {Reason.STATED: "yes", Reason.SUGGESTED: "uncertain"}.get(self, "no")

    @property
    def rank(self) -> int:
        return list(Reason).index(self)


class Question(NamedTuple):
    note: str
    concept: Concept
    sentences: dict[Sentence, float]  # with their cosines to the concept, the closest first
    among: int  # the sentences of the whole note


class Verdict(NamedTuple):
    reason: Reason
    quotes: tuple[tuple[int, int], ...] = ()  # offsets into the note

    @property
    def answer(self) -> str:
        return self.reason.answer


UNMENTIONED = Verdict(Reason.UNMENTIONED)


class Failure(NamedTuple):
    """A question that got no answer. It is never taken for a no."""

    cause: str


class Judge(Protocol):
    def __call__(self, questions: Sequence[Question]) -> Sequence[Verdict | Failure]: ...
