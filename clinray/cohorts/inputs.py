"""What a model may see of each anchor. Nothing here is given a label."""

import hashlib
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.cohorts.recipe import Recipe
from clinray.cohorts.settings import KINDS_OF_INPUT
from clinray.cohorts.steps import Step, leave_out
from clinray.cohorts.words import has_word, without_words
from clinray.records.cells import BLANKS
from clinray.records.lists import keep_items, nest, owners_of, sums_of, unnest
from clinray.records.schemas import TEXT
from clinray.records.tables import LONGEST_CELL

LIST = pa.large_list(TEXT)
# `note_ids` is for explanations. It is no input, and is not hashed.
EXAMPLES = pa.schema([(name, LIST) for name in (*KINDS_OF_INPUT, "note_ids")])


def gather(recipe: Recipe, anchors: pd.DataFrame, tables: dict[str, pa.Table]) -> pa.Table:
    """For each anchor that is not left out, its rows up to its prediction time, oldest first."""
    notes = tables["notes"]
    if recipe.note_types:
        wanted = pa.array([*recipe.note_types, None], TEXT)
        notes = notes.filter(pc.is_in(notes["note_type"], wanted))
    notes, notes_each = _until(anchors, notes, recipe.key, "note_id")
    lists = {"notes": nest(notes["text"].combine_chunks(), notes_each)}
    lists["note_ids"] = nest(notes["note_id"].combine_chunks(), notes_each)
    if "events" in recipe.inputs:
        events, events_each = _until(anchors, tables["events"], recipe.key, "name")
        lists["events"] = nest(events["name"].combine_chunks(), events_each)
    if "static" in recipe.inputs and (fields := recipe.settings.static_fields):
        values = np.column_stack([f"{field}: " + anchors[field].astype("str") for field in fields])
        flat = pa.array(values.ravel(), TEXT, from_pandas=True)
        lists["static"] = keep_items(
            flat, np.full(len(anchors), len(fields)), pd.notna(values).ravel()
        )
    return pa.table(lists)


def finish(recipe: Recipe, gathered: pa.Table, facts: pd.DataFrame) -> pa.Table:
    """Prepare and mask the inputs. `facts` has `masked` and `left_out`, and gets each example's
    counts, its `input_hash`, and the reason if it is rejected."""
    nothing = nest(pa.array([], TEXT), np.zeros(len(facts), int))
    lists: dict[str, pa.Array] = {
        kind: gathered[kind] if kind in recipe.inputs and kind in gathered.column_names else nothing
        for kind in KINDS_OF_INPUT
    }
    masked = facts["masked"].to_numpy(bool)
    texts, notes_each = unnest(lists["notes"])
    texts = texts.cast(TEXT).fill_null("") if recipe.as_written else prepare_texts(texts)
    if recipe.masked_words:
        texts = _mask(texts, masked[owners_of(notes_each)], recipe.masked_words)
        events, events_each = unnest(lists["events"])
        telling = has_word(events, recipe.masked_words) & masked[owners_of(events_each)]
        lists["events"] = keep_items(events, events_each, ~telling)
    lengths, sound = pc.utf8_length(texts).to_numpy(), _says_something(texts)
    named = "note_ids" in gathered.column_names and len(texts)
    ids = unnest(gathered["note_ids"])[0] if named else pa.nulls(len(texts), TEXT)
    lists |= {
        "notes": keep_items(texts, notes_each, sound),
        "note_ids": keep_items(ids, notes_each, sound),
    }
    examples = pa.table(lists).select(EXAMPLES.names).cast(EXAMPLES)

    for kind in KINDS_OF_INPUT:
        facts[f"n_{kind}"] = unnest(examples[kind])[1]
    facts["characters"] = sums_of(lengths * sound, notes_each)
    facts["input_hash"] = pd.array(_input_hashes(examples), "str")
    empty = facts[[f"n_{kind}" for kind in KINDS_OF_INPUT]].sum(axis=1) == 0
    leave_out(facts, empty, Step.EMPTY_NOTE if recipe.settings.unit == "note" else Step.NO_INPUT)
    leave_out(facts, sums_of(lengths > LONGEST_CELL, notes_each) > 0, Step.TOO_LONG)
    return examples


def prepare_texts(texts: pa.Array) -> pa.Array:
    """Undo what differs between two saves of one note."""
    texts = texts.cast(TEXT).fill_null("")
    # One look at the bytes spares nearly all notes the slow steps.
    content = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if (content == ord("\r")).any() or not content.all():
        for old, new in (("\r\n", "\n"), ("\r", "\n"), ("\0", " ")):
            texts = pc.replace_substring(texts, old, new)
    if content.max(initial=0) > 127:
        wide = pc.invert(pc.string_is_ascii(texts))
        composed = [unicodedata.normalize("NFC", text) for text in texts.filter(wide).to_pylist()]
        texts = pc.replace_with_mask(
            texts, wide, pc.replace_substring(pa.array(composed, TEXT), "\xa0", " ")
        )
    return pc.utf8_trim_whitespace(texts)


def _until(
    anchors: pd.DataFrame, rows: pa.Table, key: str, tie: str
) -> tuple[pa.Table, np.ndarray]:
    owners = pc.index_in(rows[key], pa.array(anchors["example_id"], TEXT))
    due = anchors["prediction_time"].to_numpy()
    # A last entry for the rows of no anchor. Only a bare table of notes can lack times.
    due, eligible = np.r_[due, np.datetime64("NaT", "us")], np.r_[anchors["left_out"].isna(), False]
    owners = owners.fill_null(len(anchors)).to_numpy()
    chosen = eligible[owners] & ~(rows["time"].to_numpy() > due[owners])
    # Filtered first, since `take` would copy all of the text to pick from it.
    rows = rows.select([name for name in rows.column_names if name in ("time", tie, "text")])
    rows = rows.filter(chosen).append_column("owner", pa.array(owners[chosen]))
    in_order = rows.sort_by([(name, "ascending") for name in ("owner", "time", tie)])
    return in_order, np.bincount(owners[chosen], minlength=len(anchors))


def _mask(texts: pa.Array, chosen: np.ndarray, words: tuple[str, ...]) -> pa.Array:
    masked = pc.utf8_trim_whitespace(without_words(texts, words))
    return masked if chosen.all() else pc.if_else(chosen, masked, texts)


def _says_something(texts: pa.Array) -> np.ndarray:
    start = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, 1 + max(map(len, BLANKS))))
    blank = pc.is_in(start, pa.array(BLANKS, TEXT))
    legible = pc.match_substring_regex(texts, r"[\pL\pN]")
    return pc.and_not(legible, blank).to_numpy(zero_copy_only=False)


def _input_hashes(examples: pa.Table) -> list[str]:
    """Stored predictions are matched by these: a change here would score everything again."""
    digests = [hashlib.sha256() for _ in range(len(examples))]
    for kind in KINDS_OF_INPUT:
        joined = pc.binary_join(examples[kind], pa.scalar("\0", TEXT)).combine_chunks()
        ends = np.frombuffer(joined.buffers()[1], np.int64)[joined.offset :].tolist()
        content = memoryview(joined.buffers()[2] or b"")
        for digest, start, end in zip(digests, ends, ends[1:], strict=False):
            digest.update(content[start:end])
            digest.update(b"\0\0")
    return [digest.hexdigest()[:32] for digest in digests]
