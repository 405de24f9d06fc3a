"""The words that deny, hedge or speak of somebody else. A space in a pattern is any white space."""

import re

from clinray.concepts.lists import KIN


def _any(*patterns: str) -> re.Pattern[str]:
    joined = "|".join(patterns).replace(" ", r"\s+")
    return re.compile(rf"(?<!\w)(?:{joined})(?!\w)", re.IGNORECASE)


SUBJECT = "s?he|they|the patient|patient|pt|there"
CANNOT = r"(?:can\s?not|can't|could not|unable to)"
UNSURE = "(?:un|not )(?:clear|certain|sure)"

# Where a new clause starts, and the cues before it stop counting.
CLAUSE = re.compile(
    _any(
        "but|however|although|though|whereas|while|yet(?! been)|except|apart from|aside from",
        "other than|because|given|as (?:s?he|the patient)|due to|secondary to",
        "which(?! (?:is|was|has|are|were|can))|positive for|presen\\w+ with|complaining of",
        rf"(?<=,)\s*(?:{SUBJECT}|positive|normal|now(?! resolved)|only)",
        rf"and (?:{SUBJECT}|now|(?:h(?:er|is)|the) \w+ (?:is|was|has|had|are))",
        r"(?:and|(?<=,)) (?:is|was|has|had|does have|reports|endorses|admits|complains|remains)",
    ).pattern
    + r"|;|(?<= )\d\d?\) ",
    re.IGNORECASE,
)
# But not straight after these, as in "not due to".
BEFORE_NO_CLAUSE = re.compile(r"(?i)\b(?:not|never|been|likely|possibly|probably|history is)\s+\Z")
# Only this ends what is said of a relative.
THE_PATIENT = re.compile(rf"(?i)[\s,]*(?:;|but\b|however\b|(?:\w+\s+)?(?:{SUBJECT})\b)")
# A field's name ends a clause too, unless it announces a list.
FIELD = re.compile(
    r"(?i)(?<!\S)(?!(?:\w+\s+){0,2}(?:noted|following|occurs?):)(?:[\w/]+\s+){0,2}[\w()/]+:(?!\d)"
)

# These look like denials, and deny nothing that follows.
NO_DENIAL = _any(
    r"(?:no|without) (?:\w+ ){0,2}(?:change|increase|decrease|improvement|relief|progression)"
    r"(?!,|[^;]{0,80},[^;]{0,80} or )",
    r"(?:no|without) doubt",
    r"not (?:only|just|improv\w+|reliev\w+|chang\w+|respond\w*|surprising\w*)|gram.negative",
    r"(?:not|never) (?:aware|treated|compliant|controlled)|whether or not",
    rf"(?:{CANNOT}|not) (?:be |been )?(?:\w+ly )?(?:rule[ds]?.out|exclude[ds]?)",
    r"not (?:yet )?(?:been )?(?:certain|clear|sure|confirmed)",
)
DENIAL_BEFORE = _any(
    r"no|not|\w+n't|never|neither|nor|none of|without|w/o|den(?:y|ies|ied|ying)|neg(?:ative)? for",
    r"free (?:of|from)|absence of|absent|(?<!to\s)rule[sd] out|resolution of|excludes",
    r"fail\w+ to (?:show|reveal)|unremarkable for|uninvolved by",
    r"low (?:suspicion|probability|likelihood)|\(-\)",
)
# Those that never describe a symptom, as "no energy" does.
PLAIN_DENIAL = _any(
    r"den(?:y|ies|ied|ying)(?= \w)|negative for|free of|without(?: evidence of)?|absence of",
    r"free(?=\W*$)|no (?:\w+ )?(?:evidence|signs?|history|symptoms|complaints?) of"
    r"|no(?=.* or |[^,]*,[^,]*,)",
)
GAP = r"(?!(?:with|present|not|is|was|has|have|had)\b)[\w()/'-]+"
DENIAL_AFTER = re.compile(
    (
        # The finding, or a list that it begins, is the subject.
        rf"(?:(?: (?!and\b){GAP}){{0,4}}? (?:is|was|has|had|remains?|appears?)(?: been)?"
        rf"|(?:,? {GAP}){{0,14}}? (?:are|were|have(?: been)?))?(?: (?:\w+ly|also|now|all|both))*"
        r" (?:absent(?! \w)|negative(?! (?!in|on|at|by|and)\w)|ruled out|excluded|denied(?! \w)"
        r"|resolved|unlikely|(?:not|never) (?:\w+ly )?(?:seen|identified|present|noted|found"
        r"|appreciated|detected|observed|evident|demonstrated|involved|reported|elicited))\b"
        # It is a field of a form.
        r"|(?:[^,:]{0,25}[:?]|\s*[.\-]+)\s*(?:(?:none|never|nil|negative|absent|denie[sd]|n/a)\b"
        r"|not?\b(?:\s*(?:$|[.,;(])| (?:evidence|identified|seen|present|applicable|detected)))"
        r"|[\s-]*free\b|, (?:now )?resolved\b|\s*\(-\)"
    ).replace(" ", r"\s+"),
    re.IGNORECASE,
)

HEDGE_BEFORE = _any(
    r"(?<!in\s)(?:may|might)(?! \d)(?: (?:well|also))?(?: "
    r"(?:be|represent|reflect|indicate|suggest))?",
    r"could (?:be|represent|reflect|indicate|have)|perhaps|maybe|presum\w+|apparently|equivocal",
    r"(?:an? )?(?:possib|probab)\w+(?: (?:of|that))?|(?:most )?likely|questionabl[ey]|query",
    r"(?:an? )?question of|(?:I |we )?suspect(?:s|ed)?(?: that)?|suspici\w+(?: (?:for|of|that))?",
    r"(?:concern\w*|worrisome|worried) (?:for|about|that)|suggest(?:s|ing|ed|ive of)?|r/o|rule.out",
    rf"{CANNOT} (?:\w+ly )?(?:exclude|rule.out)|wonder\w* (?:if|whether)|\?+\s*\w*",
    rf"(?:(?:it is )?{UNSURE} )?whether|(?:it is )?{UNSURE} if|consider(?:ing)?|thought to",
    r"differential(?: diagnosis)?(?: includes| is|:)?|seem(?:s|ed)?(?: to)?",
)
HEDGE_AFTER = _any(
    rf"(?:{CANNOT}|not) (?:yet )?(?:be |been )?(?:\w+ly )?"
    r"(?:ruled.out|excluded|confirmed|determined|assessed)",
    r"(?:is|are|was|were|remains?|seems?) (?:\w+ )?(?:possible|probable|likely|suspected|queried"
    r"|questionable|uncertain|equivocal|considered|possibility|in the differential)",
    r"to be (?:excluded|ruled.out)|(?:may|might|could) (?:be|explain|account)(?: present)?",
    r"suspected\W*$|indeterminate|versus|vs",
)
HYPOTHETICAL = _any(
    r"if|in case of|should (?:s?he|you|the patient)|(?:risks?|chance) (?:of|for)",
    r"(?:monitor|watch|screen|return|call|test|evaluat|assess)\w* for|prophylaxis (?:for|against)",
    r"(?:warned|counsell?ed|educated|advised) (?:about|of|on)|risks? (?:\w+ ){0,6}includ\w+",
    r"to (?:prevent|avoid)",
)

WHOSE = (
    r"(?:(?:her|his|their|my|the|an?|one|two|three|both|several|of|patient's|pt's|[mp]aternal"
    r"|(?:old|eld|young)e(?:r|st)|late|own|twin) )*"
)
# A relative who does these is a witness or a carer, and the finding is the patient's.
WITNESS = (
    r"(?:\w+ ){0,2}(?:report(?!edly)|say|said|state|note|notic|tell|(?<!was\s)told|describ"
    r"|feels? that|felt that"
    r"|think|thought|believ|observ|confirm|mention|worr|concerned|wonder|suspect|den[yi]|adds"
    r"|explain|brought|bring|call|f(?:ou|i)nds? h|witness|saw|help|manag|remind|ask|present at"
    r"|at (?:the )?bedside|took over|taken over)|(?:has|have|had) to"
)
RELATIVE = _any(
    r"(?:^\W*(?:(?:and|but|although|though|however|while),? )?|whose |ha[sd] (?=a|one|two|three)"
    r"|: |(?:that|says|said|states|reports|cares for) )"
    rf"{WHOSE}(?:{KIN})(?!'s (?:report|account))(?!,? (?:{WITNESS}))(?:'s)?",
    rf"(?:{KIN}),? who(?:se)?(?! (?:{WITNESS}))",
    r"family (?:medical )?(?:history|hx)(?: (?:of|is \w+ for))?|fhx?",
)
RELATIVE_AFTER = _any(rf"in {WHOSE}(?:{KIN})(?!')", "runs? in (?:the|her|his) family")
