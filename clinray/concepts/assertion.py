"""Whether a sentence states, denies or hedges what it mentions, and of whom.

A cue reaches to the end of its clause. Entailment models take a hedge, or a relative's illness,
for the patient's own, so these rules decide that part.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from clinray.concepts import cues
from clinray.concepts.verdicts import Reason

SAYS_SOMETHING = re.compile(r"(?i)\b(?!(?:the|patient|s?he|there|is|was|has|had|and|but)\b)\w\w")
HEDGING_VERB = re.compile(r"(?i)\b(?:be|represent|reflect|indicate|suggest\w*|have)\b")


def assertion_at(sentence: str, start: int, end: int, of_anyone: bool = False) -> Reason:
    """Of the mention with these offsets. With `of_anyone`, a relative's counts too."""
    starts = _clause_starts(sentence)
    before = sentence[max(at for at in starts if at <= start) : start]
    after = sentence[end : min((at for at in starts if at >= end), default=None)]
    if fields := list(cues.FIELD.finditer(before)):
        before = before[fields[-1].start() :]
    if not of_anyone and (cues.RELATIVE.search(before) or cues.RELATIVE_AFTER.search(after)):
        return Reason.RELATIVE
    denials = [found.end() for found in cues.DENIAL_BEFORE.finditer(_true_denials(before))]
    hedges = [found.start() for found in cues.HEDGE_BEFORE.finditer(before)]
    # "No mass, possible cyst" hedges the cyst. "No suspicious mass" denies the mass.
    denied = denials and not any(re.search("[,(]", before[denials[-1] : at]) for at in hedges)
    if denied or cues.DENIAL_AFTER.match(_true_denials(after)):
        return Reason.DENIED
    later = cues.HEDGE_AFTER.search(after)
    if hedges or after.strip() == "?" or (later and "," not in after[: later.start()]):
        return Reason.SUGGESTED
    return Reason.HYPOTHETICAL if cues.HYPOTHETICAL.search(before) else Reason.STATED


@lru_cache(maxsize=2**14)
def premises_of(sentence: str) -> dict[Reason, str]:
    """The sentence's clauses by what they assert, each reworded as a plain statement about the
    patient. Some denials stay, since "cannot recall" states a loss of memory."""
    starts, words = _clause_starts(sentence), defaultdict[Reason, list[str]](list)
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        for reason, plain in _reworded(sentence[start:end]):
            words[reason] += plain.split()
    premises = {reason: " ".join(plain) for reason, plain in words.items()}
    return {reason: text for reason, text in premises.items() if SAYS_SOMETHING.search(text)}


def _reworded(clause: str) -> Iterator[tuple[Reason, str]]:
    if denial := cues.PLAIN_DENIAL.search(_true_denials(clause)):
        yield Reason.DENIED, f"There is{clause[denial.end() :]}"
        clause = clause[: denial.start()]
    if cues.RELATIVE.search(clause) or cues.RELATIVE_AFTER.search(clause):
        yield Reason.RELATIVE, cues.RELATIVE_AFTER.sub("", cues.RELATIVE.sub(" She ", clause))
    elif cues.HEDGE_BEFORE.search(clause) or cues.HEDGE_AFTER.search(clause):
        yield (
            Reason.SUGGESTED,
            cues.HEDGE_BEFORE.sub(_plainly, cues.HEDGE_AFTER.sub(_present, clause)),
        )
    else:
        yield Reason.HYPOTHETICAL if cues.HYPOTHETICAL.search(clause) else Reason.STATED, clause


def _plainly(hedge: re.Match[str]) -> str:
    if hedge[0].startswith("?"):
        return hedge[0].lstrip("?")
    verb = HEDGING_VERB.search(hedge[0])
    return "" if not verb else "has" if verb[0].lower() == "have" else "is"


def _present(hedge: re.Match[str]) -> str:
    """A cue such as "may be" also hedges what follows, and is reworded as that."""
    return hedge[0] if cues.HEDGE_BEFORE.match(hedge[0]) else "is present"


def _true_denials(text: str) -> str:
    return cues.NO_DENIAL.sub(lambda found: " " * len(found[0]), text)


@lru_cache(maxsize=2**14)
def _clause_starts(sentence: str) -> list[int]:
    return sorted({0, *(found.start() for found in cues.CLAUSE.finditer(sentence))})
