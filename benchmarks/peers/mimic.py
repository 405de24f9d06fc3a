"""Each table of events: its kind, and the columns that the peers read."""

EVENTS = {
    "LABEVENTS": ("lab", "CHARTTIME", "FLAG"),
    "INPUTEVENTS_CV": ("input", "CHARTTIME", "STORETIME"),
    "INPUTEVENTS_MV": ("input", "STARTTIME", "STORETIME"),
    "OUTPUTEVENTS": ("output", "CHARTTIME", "STORETIME"),
    "PROCEDUREEVENTS_MV": ("procedure", "STARTTIME", "STORETIME"),
}
