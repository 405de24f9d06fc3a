"""`review export`: the cases that wait for a person, with their notes and telling passages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.settings import KINDS_OF_INPUT
from clinray.models.explanations import Account, account_of, briefing_pace
from clinray.pipelines.inference import map_examples, with_examples
from clinray.pipelines.reading import Reading
from clinray.records.cells import in_words
from clinray.records.outputs import claim
from clinray.records.queue import for_people, refuse_to_overwrite
from clinray.records.results import QUEUED, REVIEW_LOCK, Results, probability_columns
from clinray.records.sheets import SHEETS, sheet_bytes
from clinray.registry.bundle import Bundle
from clinray.registry.versions import find_model
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, PathLike, locate, publish
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.storage import working_folder

AUDIT = 0.02
SAME_INPUT = ["example_id", "input_hash"]


@dataclass(frozen=True)
class Exported:
    """`not_in_source` counts the unsure cases whose inputs `data` lacks, or has since changed."""

    queue: Location
    unsure: int
    audits: int
    beyond_limit: int
    not_in_source: int


def review_export(
    scored: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    audit: float | None = None,
    limit: int | None = None,
    columns: Mapping[str, str] | None = None,
) -> Exported:
    """Write the queue of `scored` to a .csv or .xlsx file, most valuable first.

    `audit` is the share of automatic decisions that joins it, and `limit` the most rows to write.
    """
    results, file, audit = Results.open(scored), locate(out), AUDIT if audit is None else audit
    if file.suffix.lower() not in SHEETS:
        raise UserError(f"The queue is a {' or '.join(SHEETS)} file. Change --out.")
    if not 0 <= audit <= 1 or (limit is not None and limit < 1):
        raise UserError("--audit is a share from 0 to 1, and --limit is 1 or more.")
    refuse_to_overwrite(file, results, only_a_queue=True)
    latest = results.latest()
    waiting = latest[latest["answer"].isna()]
    # The hash is the lottery, so every export draws the same cases, whatever their scores.
    drawn = waiting["input_hash"] < (f"{int(audit * 16**8):08x}" if audit < 1 else "g")
    waiting = waiting[waiting["needs_review"] | drawn]

    with working_folder() as work:
        bundles = {
            version: find_model(results.reference(version), work).bundle
            for version in waiting["version"].unique()
        }
        cases = _with_inputs(waiting, bundles, data, work, columns)
        queue = _in_order(cases)[:limit]
        for version, rows in queue[queue["needs_review"]].groupby("version"):
            queue.loc[rows.index, "passages"] = _passages(bundles[version], rows)
        _keep_inputs(results, queue)
        examples = _as_shown(queue) if len(queue) else []
        content = sheet_bytes(
            for_people(queue, examples, results.classes), file, in_words(results.classes)
        )
    refuse_to_overwrite(file, results, only_a_queue=True)
    publish(file, content, private=True)
    unsure = int(queue["needs_review"].sum())
    return Exported(
        queue=file,
        unsure=unsure,
        audits=len(queue) - unsure,
        beyond_limit=len(cases) - len(queue),
        not_in_source=int(waiting["needs_review"].sum() - cases["needs_review"].sum()),
    )


def _with_inputs(
    waiting: pd.DataFrame,
    bundles: dict[str, Bundle],
    data: PathLike,
    work: Location,
    columns: Mapping[str, str] | None,
) -> pd.DataFrame:
    """The cases that `data` holds as they were scored, with their places and what a review of
    each is worth. Each version reads the data in its own way."""
    indexes: dict[str, pd.DataFrame] = {}
    cases = [] if bundles else [waiting.assign(worth=0.0)]
    for version, bundle in bundles.items():
        task = bundle.manifest.task
        reading = Reading.of(task.recipe, data, work, task.columns, columns)
        if reading.fingerprint not in indexes:
            indexes[reading.fingerprint] = _index(reading)
        rows = waiting[waiting["version"] == version].merge(indexes[reading.fingerprint])
        prices = bundle.manifest.prices
        chances = rows[probability_columns(bundle.classes)].to_numpy()
        worth = (1 - prices.safest(chances)[1]) * prices.worst - prices.review
        cases.append(rows.assign(worth=worth, recipe=task.recipe.fingerprint))
    return pd.concat(cases, ignore_index=True)


def _index(reading: Reading) -> pd.DataFrame:
    source = reading.open()
    index = shown = reading.index(source)
    if reading.recipe.masked_words:  # the person sees the words that the model did not
        shown = replace(reading, recipe=replace(reading.recipe, masks=False)).index(source)
    kept = index[[*SAME_INPUT, "part", "offset", "characters", "n_events"]]
    return kept.assign(shown_part=shown["part"], shown_offset=shown["offset"])


def _in_order(cases: pd.DataFrame) -> pd.DataFrame:
    """Audits fall at random among the rest, so that those answered are a fair sample even if the
    queue is never finished."""
    cases = cases.sort_values(["worth", "example_id", "target"], ascending=[False, True, True])
    unsure = cases["needs_review"].to_numpy(bool)
    luck = np.array([int(digits[8:16], 16) / 16**8 for digits in cases["input_hash"]])
    place = np.where(unsure, unsure.cumsum() / max(1, unsure.sum()), luck)
    return cases.iloc[np.argsort(place, kind="stable")].assign(passages="")


def _passages(bundle: Bundle, rows: pd.DataFrame) -> pd.Series:
    model, targets = bundle.model(), bundle.targets
    chances = rows[probability_columns(bundle.classes)].to_numpy()
    asked = rows.assign(t=rows["target"].map(targets.names.index), about=targets.spoken_of(chances))
    settings = bundle.manifest.task.model
    if not (pace := briefing_pace(settings, model)):
        return pd.Series("", rows.index)
    stages = (
        with_examples,
        partial(_quote, partial(account_of, settings, model), in_words(bundle.classes)),
    )
    quoted = map_examples(stages, pace, asked, "Finding passages", ["t", "about"])
    return pd.concat(pd.Series(result["passages"], done.index) for done, result in quoted)


def _quote(
    account: Callable[[dict], Account], classes: tuple[str, ...], block: pa.Table
) -> pa.Table:
    cells = [
        "\n".join(
            f"{'For' if effect > 0 else 'Against'} {classes[case['about']]}{line}"
            for effect, line in account(case).in_brief((case["t"], case["about"]))
        )
        for case in block.to_pylist()
    ]
    return pa.table({"number": block["number"], "passages": cells})


def _keep_inputs(results: Results, queue: pd.DataFrame) -> None:
    """Tonight's export may be gone by the time that the answers are trained on."""
    with claim(results.folder, {}, REVIEW_LOCK) as output:
        queued = output.parts("queued", QUEUED, private=True)
        rows = queue.drop_duplicates(SAME_INPUT)
        rows = rows[~queued.is_latest(rows, "example_id", ["input_hash", "recipe"])]
        if len(rows):
            inputs = fetch(places_of(rows))
            with queued.adding() as add:
                add({**rows, **{kind: inputs[kind] for kind in KINDS_OF_INPUT}})


def _as_shown(queue: pd.DataFrame) -> list[dict]:
    shown = queue.assign(part=queue["shown_part"], offset=queue["shown_offset"])
    return fetch(places_of(shown)).to_pylist()
