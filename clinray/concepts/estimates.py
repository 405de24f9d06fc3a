"""What a run would ask of a server, before it starts."""

from collections.abc import Callable
from dataclasses import dataclass

from clinray.concepts.annotator import Annotator
from clinray.concepts.server import Server
from clinray.runtime.progress import log

NOTES_SAMPLED = 100
TOKENS_A_REPLY = 50


@dataclass(frozen=True)
class Estimate:
    """Of the calls that are not cached."""

    calls: int
    tokens: int


def tell_estimate(
    annotator: Annotator, sample: Callable[[int], list[str]], characters: int
) -> Estimate | None:
    """Retrieval runs on a sample of the notes, which have so many characters in all."""
    if not annotator.config.judge.url:
        return None
    notes = sample(NOTES_SAMPLED)
    requests = Server(annotator.config.judge).unanswered(annotator.requests(notes))
    scale = characters / max(1, sum(map(len, notes)))
    tokens = sum(request.tokens + TOKENS_A_REPLY for request in requests)
    estimate = Estimate(round(scale * len(requests)), round(scale * tokens))
    log.info(
        "The judge will take about %s calls and %s tokens.",
        *(f"{n:,}" for n in vars(estimate).values()),
    )
    return estimate
