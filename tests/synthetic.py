"""A table of invented notes. The label is heart failure.

Most notes state it or rule it out, some speak of a relative or only hint, and a few labels are
wrong. Some notes are long, with the telling sentence at the end.
"""

import random

import pandas as pd

ROUTINE = [
    "Blood pressure {a}/{b}, pulse {b}.",
    "Slept well and is eating {meal}.",
    "The abdomen is soft and not tender.",
    "Walked {c} laps of the ward with the physiotherapist.",
    "Pain is {c} out of ten and eases with paracetamol.",
    "The wound is clean and dry.",
    "Sodium {a}, creatinine stable.",
    "Seen with {relative} at the bedside.",
    "No known drug allergies.",
    "Follow up in the clinic in {c} weeks.",
    "Medicines were reviewed with the pharmacist.",
    "Alert and oriented, with no focal deficit.",
]
SIGNS = [
    "heart failure",
    "pulmonary oedema",
    "a reduced ejection fraction",
    "fluid overload",
    "congestive cardiac failure",
]
STATED = ["Admitted with {sign}.", "Imaging confirms {sign}.", "Started furosemide for {sign}."]
RULED_OUT = [
    "There is no evidence of {sign}.",
    "Imaging rules out {sign}.",
    "Family history: {relative} had {sign}.",
    "Admitted for an elective hernia repair.",
]
HINTED = ["Some ankle swelling, possibly {sign}.", "Short of breath; query {sign}."]
PREVALENCE, HINT_SHARE, LONG_SHARE, LABEL_NOISE = 0.35, 0.15, 0.04, 0.02


def synthetic_notes(patients: int, seed: int) -> pd.DataFrame:
    """One or two notes a patient, with `note_id`, `patient_id`, `heart_failure` and `text`."""
    chance = random.Random(seed)
    rows = []
    for patient in range(patients):
        ill = chance.random() < PREVALENCE
        for note in range(chance.randint(1, 2)):
            label = ill != (chance.random() < LABEL_NOISE)
            name = f"P{seed}-{patient:05}"
            rows.append((f"{name}-{note}", name, int(label), _note(chance, ill)))
    return pd.DataFrame(rows, columns=["note_id", "patient_id", "heart_failure", "text"])


def _note(chance: random.Random, ill: bool) -> str:
    long = chance.random() < LONG_SHARE
    sentences = chance.choices(ROUTINE, k=chance.randint(60, 120) if long else chance.randint(4, 9))
    telling = HINTED if chance.random() < HINT_SHARE else STATED if ill else RULED_OUT
    place = len(sentences) if long else chance.randrange(len(sentences))
    sentences.insert(place, chance.choice(telling))
    return " ".join(
        sentence.format(
            a=chance.randint(120, 145),
            b=chance.randint(60, 95),
            c=chance.randint(2, 6),
            meal=chance.choice(["well", "half of each meal", "little"]),
            relative=chance.choice(["her mother", "his father", "a sister"]),
            sign=chance.choice(SIGNS),
        )
        for sentence in sentences
    )
