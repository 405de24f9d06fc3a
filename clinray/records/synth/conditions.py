"""What the synthetic hospital's patients have, and how it shows. All of it is invented."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Condition:
    """It shows in the notes, in the events and in the static fields, each by its own chance."""

    prevalence: float
    icd9: str
    icd10: str
    diagnosis: str  # as the discharge summary names it
    sign: str  # a sentence that does not name it
    event: str
    age: int  # typical


CONDITIONS = {
    "opioid use disorder": Condition(
        0.20, "30401", "F1120", "opioid dependence",
        "Track marks on both arms, with yawning and gooseflesh.", "Urine drug screen", 29,
    ),
    "alzheimer's": Condition(
        0.09, "3310", "G309", "Alzheimer's dementia",
        "Memory has faded slowly over years, and she repeats her questions.", "Vitamin B12", 82,
    ),
    "vascular dementia": Condition(
        0.07, "29040", "F0150", "vascular dementia",
        "Thinking has worsened in steps since two small strokes.", "Lipid panel", 78,
    ),
    "other dementia": Condition(
        0.07, "29420", "F0390", "dementia",
        "Sees people who are not there, and is muddled in the evening.", "Thyroid panel", 80,
    ),
    "alcoholic cirrhosis": Condition(
        0.10, "5712", "K7030", "alcoholic cirrhosis",
        "Drinks a bottle of spirits a day, and the liver edge is hard.", "Ethanol", 56,
    ),
    "other cirrhosis": Condition(
        0.09, "5715", "K7460", "cirrhosis",
        "The liver is nodular on ultrasound, after years of fatty change.", "Albumin", 60,
    ),
    "hepatic encephalopathy": Condition(
        0.09, "5722", "K7682", "hepatic encephalopathy",
        "Drowsy, with a flapping tremor, and better after lactulose.", "Ammonia", 58,
    ),
    "portal hypertension": Condition(
        0.09, "5723", "K766", "portal hypertension",
        "Endoscopy found large varices, and the spleen is enlarged.", "Platelet count", 58,
    ),
    "depression": Condition(
        0.20, "311", "F329", "depression",
        "Low in mood, tearful, and enjoys nothing.", "Cortisol", 44,
    ),
    "anxiety": Condition(
        0.16, "30000", "F419", "anxiety",
        "Worries constantly, with a racing heart and shaking hands.", "Troponin", 40,
    ),
}  # fmt: skip
# What foretells an opioid order after the first day. It shows within that day.
PAIN_SIGN = "The pain is severe and getting worse despite paracetamol."
PAIN_EVENT = "Chest tube placed"

ROUTINE = [
    "Blood pressure {a}/{b}, pulse {b}.",
    "Slept well, and ate {c} small meals.",
    "The abdomen is soft and not tender.",
    "Walked {c} laps of the ward with the physiotherapist.",
    'Says she feels "much the same" today.',
    "The wound is clean and dry.\n",
    "Sodium {a}, creatinine stable.",
    "Seen by {name} at the bedside.",
    "No known drug allergies.",
    "Follow up in the clinic in {c} weeks.\n\n",
    "Nausea\\vomiting: none.",
    "Alert and oriented, with no focal deficit.",
]
ROUTINE_EVENTS = {
    "lab": ["Sodium", "Potassium", "Creatinine", "Glucose", "Hemoglobin", "White blood cells"],
    "input": ["Dextrose 5%", "Saline 0.9%", "Oral intake"],
    "output": ["Urine", "Drain"],
    "procedure": ["Chest X-ray", "Peripheral line"],
}
OPIOIDS = [
    "OxycoDONE (Immediate Release) ",
    "Morphine Sulfate",
    "HYDROmorphone (Dilaudid)",
    "TraMADOL (Ultram)",
    "Fentanyl Citrate",
]
OTHER_DRUGS = ["Ipratropium Bromide Neb", "Tiotropium Bromide", "Heparin", "Acetaminophen", "Senna"]
# One starts with a zero, and the last ICD-9 code is spelt like an ICD-10 code for something else.
OTHER_CODES = [("4019", "I10"), ("0389", "A419"), ("42731", "I4891"), ("E8497", "Y92239")]

STAY_FIELDS: dict[str, list] = {
    "ethnicity": ["WHITE", "WHITE", "BLACK/AFRICAN AMERICAN", "HISPANIC OR LATINO", "ASIAN"],
    "insurance": ["Medicare", "Private", "Medicaid"],
    "marital_status": ["MARRIED", "SINGLE", "WIDOWED", None],
    "religion": ["CATHOLIC", "JEWISH", "NOT SPECIFIED", None],
}
