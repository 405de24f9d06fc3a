"""The cohort of `opioid-prescription` from MIMIC-III, as a careful user of pandas would write it.

python benchmarks/peers/cohort_pandas.py MIMIC OUT.parquet DRUG...
"""

import sys

import pandas as pd
from mimic import EVENTS


def main(folder: str, out: str, *drugs: str) -> None:
    def read(name: str, *columns: str) -> pd.DataFrame:
        times = [c for c in columns if c.endswith(("TIME", "DATE", "DOB"))]
        return pd.read_csv(f"{folder}/{name}.csv.gz", usecols=columns, parse_dates=times)

    named = rf"(?i)\b(?:{'|'.join(sorted(drugs, key=len, reverse=True))})\b"
    fields = ["ADMISSION_TYPE", "ADMISSION_LOCATION"]
    stays = read("ADMISSIONS", "SUBJECT_ID", "HADM_ID", "ADMITTIME", "DISCHTIME", *fields)
    stays = stays.merge(read("PATIENTS", "SUBJECT_ID", "GENDER", "DOB")).set_index("HADM_ID")
    stays["due"] = stays["ADMITTIME"] + pd.Timedelta(hours=24)
    orders = read("PRESCRIPTIONS", "HADM_ID", "STARTDATE", "DRUG")
    stays["first"] = (
        orders[orders["DRUG"].str.contains(named)].groupby("HADM_ID")["STARTDATE"].min()
    )
    eligible = (stays["DISCHTIME"] > stays["due"]) & ~(stays["first"] <= stays["due"])
    stays = stays[eligible & stays.index.isin(orders["HADM_ID"])]

    def in_time(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["time"] <= rows["HADM_ID"].map(stays["due"])].sort_values("time")

    notes = read("NOTEEVENTS", "HADM_ID", "CHARTDATE", "CHARTTIME", "STORETIME", "ISERROR", "TEXT")
    notes["CHARTTIME"] = notes["CHARTTIME"].fillna(notes["CHARTDATE"] + pd.Timedelta("23:59:59"))
    notes = in_time(notes.assign(time=notes[["CHARTTIME", "STORETIME"]].max(axis=1)))
    notes = notes[notes["ISERROR"].isna()]
    texts = notes["TEXT"].str.replace(f"(?i) ?{named[4:]}", "", regex=True)
    stays["notes"] = texts.groupby(notes["HADM_ID"]).agg(list)

    items = pd.concat(read(name, "ITEMID", "LABEL") for name in ("D_ITEMS", "D_LABITEMS"))
    labels, pieces = items.groupby("ITEMID")["LABEL"].first(), []
    for name, (kind, *columns) in EVENTS.items():
        rows = read(name, "HADM_ID", "ITEMID", *columns)
        rows = in_time(rows.assign(time=rows.select_dtypes("datetime").max(axis=1)))
        flag = (" " + rows["FLAG"]).fillna("") if "FLAG" in rows else ""
        pieces.append(rows.assign(name=f"{kind}: " + rows["ITEMID"].map(labels) + flag))
    events = pd.concat(pieces, ignore_index=True).sort_values("time")
    stays["events"] = (
        events[~events["name"].str.contains(named)].groupby("HADM_ID")["name"].agg(list)
    )
    stays.assign(label=stays["first"].notna()).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
