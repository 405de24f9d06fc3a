"""The nearest sense by cosine, with transformers: NOTES.parquet SENSES.csv ENCODER OUT."""

import re
import sys

import numpy as np
import pandas as pd
import torch
from encoding import DEVICE, load

source, inventory, name, out = sys.argv[1:]
tokenizer, model = load(name)


def vectors(texts: list[str]) -> np.ndarray:
    order, found = np.argsort(list(map(len, texts))), []
    for start in range(0, len(texts), 64):
        batch = [texts[n] for n in order[start : start + 64]]
        padded = tokenizer(batch, padding=True, return_tensors="pt").to(DEVICE)
        with torch.inference_mode():
            states = model(**padded).last_hidden_state * padded["attention_mask"][..., None]
        found.append(torch.nn.functional.normalize(states.sum(1).float()).cpu().numpy())
    return np.concatenate(found)[np.argsort(order)]


senses = pd.read_csv(inventory, keep_default_na=False)
rows_of, uses = senses.groupby(senses["acronym"].str.upper()).indices, []
for note_id, text in pd.read_parquet(source, columns=["note_id", "text"]).itertuples(index=False):
    for use in re.finditer(r"\b[A-Z][A-Z\d]+\b", text):
        if use[0] in rows_of:
            before, after = text[: use.start()][-200:].split(), text[use.end() :][:200].split()
            uses.append((note_id, use.start(), use[0], " ".join(before[-12:] + after[:12])))
uses = pd.DataFrame(uses, columns=["note_id", "start", "acronym", "context"])
names, contexts = vectors(senses["sense"].tolist()), vectors(uses["context"].tolist())
best = [
    rows_of[a][(names[rows_of[a]] @ c).argmax()]
    for a, c in zip(uses["acronym"], contexts, strict=True)
]
uses.assign(sense=senses["sense"].to_numpy()[best]).to_parquet(out)
