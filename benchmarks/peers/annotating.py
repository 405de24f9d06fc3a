"""The same entailment model on each concept's three closest sentences, with transformers.

NOTES.parquet CONCEPTS.csv OUT
"""

import re
import sys

import pandas as pd
import torch
from encoding import load
from transformers import pipeline

source, listed, out = sys.argv[1:]
concepts, rows = pd.read_csv(listed, skiprows=1)["concept"].tolist(), []
tokenizer, model = load("sentence-transformers/all-MiniLM-L6-v2")


def vectors(texts: list[str]) -> torch.Tensor:
    padded = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(model.device)
    with torch.inference_mode():
        states = model(**padded).last_hidden_state * padded["attention_mask"][..., None]
    return torch.nn.functional.normalize(states.sum(1))


queries = vectors([concept.removeprefix("The patient ") for concept in concepts])
for note_id, text in pd.read_parquet(source, columns=["note_id", "text"]).itertuples(index=False):
    sentences = re.split(r"(?<=[.!?])[\s,]+", text)
    cosines, closest = (queries @ vectors(sentences).T).topk(min(3, len(sentences)))
    for number, place in (cosines >= 0.26).nonzero().tolist():
        rows.append((note_id, sentences[closest[number, place]], concepts[number]))
rows = pd.DataFrame(
    sorted(rows, key=lambda row: len(row[1])), columns=["note_id", "text", "text_pair"]
)
judge = pipeline("text-classification", "cross-encoder/nli-deberta-v3-small", batch_size=32)
answers = judge(rows[["text", "text_pair"]].to_dict("records"), truncation=True)
rows.assign(answer=[answer["label"] for answer in answers]).to_parquet(out)
