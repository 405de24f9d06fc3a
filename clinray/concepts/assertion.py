"""Whether a sentence states, denies or hedges what it mentions, and of whom.

A cue reaches to the end of its clause. Entailment models take a hedge, or a relative's illness,
for the patient's own, so these rules decide that part.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from clinray.concepts import cues
from clinray.concepts.verdicts import Reason

SAYS_SOMETHING = re.compile(r"(?i)\b(?!(?:the|patient|s?he|there|is|was|has|had|and|but)\b)\w\w")
LEADS_IN = re.compile(r"(?i)(?::|\b(?:is|are|was|were|shows?|reveals?))[\s,]*\Z")
HEDGING_VERB = re.compile(r"(?i)\b(?:be|represent|reflect|indicate|suggest\w*|have)\b")


def assertion_at(sentence: str, start: int, end: int, of_anyone: bool = False) -> Reason:
    """Of the mention with these offsets. With `of_anyone`, a relative's counts too."""
    starts = _clause_starts(sentence)
    first = max(at for at in starts if at <= start)
    before = sentence[first:start]
    after = sentence[end : min((at for at in starts if at >= end), default=None)]
    if fields := list(cues.FIELD.finditer(before)):
        before = before[fields[-1].start() :]
    of_a_relative = cues.RELATIVE.search(before) or cues.RELATIVE_AFTER.search(after)
    if not of_anyone and (of_a_relative or first in _still_of_a_relative(sentence)):
        return Reason.RELATIVE
    found_before = cues.DENIAL_BEFORE.finditer(_true_denials(before + sentence[start:end] + after))
    denials = [
        found.end()
        for found in found_before
        if found.end() <= len(before) and _reaches(found[0], before[found.end() :], after)
    ]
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
            words[Reason.RELATIVE if start in _still_of_a_relative(sentence) else reason] += (
                plain.split()
            )
    premises = {reason: " ".join(plain) for reason, plain in words.items()}
    return {reason: text for reason, text in premises.items() if SAYS_SOMETHING.search(text)}


def _reworded(clause: str) -> Iterator[tuple[Reason, str]]:
    if (field := cues.FIELD.search(clause)) and cues.DENIAL_AFTER.match(clause, field.end() - 1):
        yield Reason.DENIED, clause[: field.end() - 1]
        return
    if denial := cues.PLAIN_DENIAL.search(_true_denials(clause)):
        yield Reason.DENIED, f"There is{clause[denial.end() :]}"
        clause = clause[: denial.start()]
        # In "margins free of tumour", what stands before is no statement of its own.
        if LEADS_IN.search(clause) or re.match("(?i)free|neg", denial[0]):
            return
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


def _reaches(denial: str, between: str, after: str) -> bool:
    """Past a comma, only a list is still denied."""
    if "," not in between or re.search(r"(?i)\bn?or\b", between + after):
        return True
    return denial.lower() != "not" and not re.match(r"(?i)\s+(?:is\s+)?present", after)


@lru_cache(maxsize=2**14)
def _still_of_a_relative(sentence: str) -> set[int]:
    """The starts of the clauses that go on about one, as in "Her mother is 80 and has gout"."""
    starts, found = _clause_starts(sentence), set[int]()
    for earlier, start in pairwise(starts):
        began = earlier in found or cues.RELATIVE.search(sentence[earlier:start])
        if began and not cues.THE_PATIENT.match(sentence, start):
            found.add(start)
    return found


def _true_denials(text: str) -> str:
    return cues.NO_DENIAL.sub(lambda found: " " * len(found[0]), text)


@lru_cache(maxsize=2**14)
def _clause_starts(sentence: str) -> list[int]:
    starts = (found.start() for found in cues.CLAUSE.finditer(sentence))
    return sorted({0, *(at for at in starts if not cues.BEFORE_NO_CLAUSE.search(sentence, 0, at))})
