"""The built-in tasks' labels in SQL, from MIMIC's files, sharing no code with clinray."""

import sqlite3
from pathlib import Path

import pandas as pd

OPIOIDS = """codeine hydromorphone contin percocet ultracet guiatuss dilaudid lorcet nalbuphine
roxicet ultram duragesic lortab norco roxicodone vicodin endocet meperidine oxycodone tramadol
tussionex fentanyl morphine oxycontin"""
ADDED = """alfentanil buprenorphine butorphanol darvocet demerol dihydrocodeine hydrocodone
levorphanol methadone nucynta opana opium oxymorphone pentazocine propoxyphene remifentanil
suboxone subutex sufentanil tapentadol"""
COUGH = "dextromethorphan delsym"


def coded(icd9="0", icd10="0"):
    where = f"(v = 9 and ({icd9})) or (v = 10 and ({icd10}))"
    return f"(hadm_id in (select hadm_id from codes where {where}))"


def opioid(words):
    named = " or ".join(f"name glob '*[^a-z]{word}[^a-z]*'" for word in words.split())
    return f"select hadm_id from orders where ({named})"


OUD9 = "c glob '304[07][0-3]' or c glob '3055[0-3]'"
DEMENTIA = f"""case
    when {coded("c = '3310'", "c in ('G300', 'G301', 'G308', 'G309')")} then 'alzheimers'
    when {coded("c glob '2904[0-3]'", "c like 'F01%'")} then 'vascular'
    when {coded("c glob '2901[0-3]' or c glob '2902[01]' or c glob '294[12][01]' or c in ('2900', '2903', '33111', '33119', '33182')", "c glob 'F0[23]*' or c in ('G3101', 'G3109', 'G3183')")} then 'other'
    else 'none' end"""  # noqa: E501
LIVER = {
    "alcoholic-cirrhosis": coded("c = '5712'", "c glob 'K703[01]'"),
    "other-cirrhosis": coded("c glob '571[56]'", "c glob 'K74[345]*' or c glob 'K746[09]'"),
    "hepatic-encephalopathy": coded("c = '5722'", "c glob 'K72[019]1' or c in ('K7682', 'K7041')"),
    "portal-hypertension": coded("c = '5723'", "c = 'K766'"),
}
MOODS = {
    "depression": coded("c in ('311', '29620')", "c in ('F329', 'F32A')"),
    "anxiety": coded("c = '30000'", "c = 'F419'"),
}
LOW, ANXIOUS = coded(icd10="c = 'F329'"), coded(icd10="c = 'F419'")
CODED = "hadm_id in (select hadm_id from codes)"
ORDERED = "hadm_id in (select hadm_id from orders)"
DAY_ON = "datetime(admittime, '+24 hours')"
FORECAST = f"{ORDERED} and dischtime > {DAY_ON} and not exists ({opioid(f'{OPIOIDS} {ADDED}')} and orders.hadm_id = admissions.hadm_id and time <= {DAY_ON})"  # noqa: E501


def several(targets):
    return " || ".join(f"iif({has}, '{name} ', '')" for name, has in targets.items())


# For each task: the label, and who has one.
TASKS = {
    "opioid-prescription": (f"hadm_id in ({opioid(f'{OPIOIDS} {ADDED}')})", FORECAST),
    "opioid-prescription-published": (f"hadm_id in ({opioid(f'{OPIOIDS} {COUGH}')})", ORDERED),
    "opioid-use-disorder": (coded(OUD9, "c glob 'F11[12]*'"), CODED),
    "opioid-use-disorder-published": (coded(OUD9), coded(icd9="1")),
    "dementia-type": (DEMENTIA, CODED),
    "dementia-type-published": (DEMENTIA, CODED),
    "liver-disorders": (several(LIVER), CODED),
    "liver-disorders-published": (several(LIVER), CODED),
    "depression-vs-anxiety": (several(MOODS), CODED),
    "depression-vs-anxiety-published": (
        f"iif({LOW}, 'depression', 'anxiety')",
        f"{LOW} != {ANXIOUS}",
    ),
}


def load(folder):
    database = sqlite3.connect(":memory:")
    for file in Path(folder).rglob("*.csv.gz"):
        name = file.name.lower().removesuffix(".csv.gz")
        if name in ("admissions", "prescriptions", "diagnoses_icd"):
            pd.read_csv(file, dtype=str).rename(columns=str.lower).to_sql(name, database)
    third = any(Path(folder).glob("ADMISSIONS*"))
    code, version, time = (
        ("icd9_code", 9, "startdate") if third else ("icd_code", "icd_version", "starttime")
    )
    database.executescript(f"""
        create table codes as select hadm_id, trim({code}) c, 0 + {version} v from diagnoses_icd;
        create table orders as
            select hadm_id, ' ' || lower(drug) || ' ' name, {time} time from prescriptions;
        create index by_stay on orders(hadm_id);
    """)
    return database


def labels(database, task):
    label, who = TASKS[task]
    query = f"select hadm_id, trim({label}) from admissions where dischtime is not null and {who}"
    return dict(database.execute(query))
