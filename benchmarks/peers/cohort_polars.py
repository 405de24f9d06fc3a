"""The same cohort as one lazy query in polars: MIMIC OUT.parquet DRUG..."""

import sys

import polars as pl
from mimic import EVENTS

folder, out, *drugs = sys.argv[1:]
named = rf"\b(?:{'|'.join(sorted(drugs, key=len, reverse=True))})\b"


def read(name: str, *columns: str) -> pl.LazyFrame:
    rows = pl.scan_csv(f"{folder}/{name}.csv.gz", infer_schema=False).select(columns)
    times = pl.selectors.ends_with("TIME", "STARTDATE", "DOB")
    return rows.with_columns(times.str.to_datetime("%Y-%m-%d %H:%M:%S"))


def in_time(rows: pl.LazyFrame) -> pl.LazyFrame:
    rows = rows.with_columns(time=pl.max_horizontal(pl.selectors.datetime()))
    rows = rows.join(stays.select("HADM_ID", "due"), on="HADM_ID")
    return rows.filter(pl.col("time") <= pl.col("due"))


fields = ["ADMISSION_TYPE", "ADMISSION_LOCATION"]
orders = read("PRESCRIPTIONS", "HADM_ID", "STARTDATE", "DRUG").group_by("HADM_ID")
orders = orders.agg(
    first=pl.col("STARTDATE").filter(pl.col("DRUG").str.contains(f"(?i){named}")).min()
)
stays = (
    read("ADMISSIONS", "SUBJECT_ID", "HADM_ID", "ADMITTIME", "DISCHTIME", *fields)
    .join(read("PATIENTS", "SUBJECT_ID", "GENDER", "DOB"), on="SUBJECT_ID")
    .join(orders, on="HADM_ID")
    .with_columns(
        due=pl.col("ADMITTIME") + pl.duration(hours=24), label=pl.col("first").is_not_null()
    )
    .filter(pl.col("DISCHTIME") > pl.col("due"), (pl.col("first") > pl.col("due")).fill_null(True))
    .collect()
    .lazy()
)

notes = read("NOTEEVENTS", "HADM_ID", "CHARTDATE", "CHARTTIME", "STORETIME", "ISERROR", "TEXT")
days_end = (pl.col("CHARTDATE").str.head(10) + " 23:59:59").str.to_datetime("%Y-%m-%d %H:%M:%S")
notes = in_time(notes.with_columns(pl.col("CHARTTIME").fill_null(days_end)))
notes = notes.filter(pl.col("ISERROR").is_null()).group_by("HADM_ID")
notes = notes.agg(notes=pl.col("TEXT").str.replace_all(f"(?i) ?{named}", "").sort_by("time"))

items = pl.concat(read(name, "ITEMID", "LABEL") for name in ("D_ITEMS", "D_LABITEMS"))
pieces = []
for name, (kind, *columns) in EVENTS.items():
    rows = in_time(read(name, "HADM_ID", "ITEMID", *columns)).join(
        items.unique("ITEMID"), on="ITEMID"
    )
    words = [pl.lit(f"{kind}:"), "LABEL", *["FLAG"] * ("FLAG" in columns)]
    pieces.append(
        rows.select("HADM_ID", "time", name=pl.concat_str(words, separator=" ", ignore_nulls=True))
    )
events = pl.concat(pieces).filter(~pl.col("name").str.contains(f"(?i){named}"))
events = events.group_by("HADM_ID").agg(events=pl.col("name").sort_by("time"))
stays.join(notes, on="HADM_ID", how="left").join(events, on="HADM_ID", how="left").sink_parquet(out)
