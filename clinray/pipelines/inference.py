"""Running a model over examples: here if that is quick, or else on every GPU or core of Ray."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.encoder.pace import Pace
from clinray.models.interface import Estimating, Predictor, Reusing, answered
from clinray.models.tokens import LATEST
from clinray.models.vectors import PLACE, VectorCache
from clinray.records.lists import nest, unnest, within_budget
from clinray.runtime.cluster import connect, ray_is_asked_for
from clinray.runtime.errors import UserError
from clinray.runtime.progress import progress
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.stages import MOST_THREADS, Stage, cpu_workers, through_model, worth_ray

# Results arrive a block at a time, so this also bounds what a kill can lose.
SECONDS_A_BLOCK = 3
CHARACTERS_BESIDE_NOTES = 10  # what an example, or ten of its events, cost
LARGEST_BLOCK = 4_000_000  # characters


def map_examples(
    stages: tuple[Stage, Stage],
    pace: Pace,
    index: pd.DataFrame,
    description: str | None,
    also: Sequence[str] = (),
    aside: bool = False,
) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
    """Yields rows of `index`, and what the stages made of them. The first is given their places,
    their `number` and the columns `also`; the second runs the model, and returns the number.

    With no description it runs here and in silence, as a task on Ray must.
    """
    if index.empty:
        return
    events = index["n_events"].clip(upper=LATEST["events"])
    sizes = index["characters"] + CHARACTERS_BESIDE_NOTES * (1 + events // 10)
    index = index.assign(number=np.arange(len(index)), size=sizes)
    by_place, total = index.sort_values(["part", "offset"]), int(sizes.sum())
    on_ray, speed = _plan(pace, total, aside) if description else (False, pace.core)
    places = places_of(by_place, "number", *also)
    budget = min(LARGEST_BLOCK, speed * SECONDS_A_BLOCK)
    blocks = [places.take(rows) for rows in within_budget(by_place["size"].to_numpy(), budget)]
    done = 0
    with progress(description or "", total) as show:
        for result in through_model(*stages, blocks, on_ray=on_ray, is_network=bool(pace.gpu)):
            rows = index.iloc[result["number"].to_numpy()]
            yield rows, result
            done += rows["size"].sum()
            show(done)


def with_examples(block: pa.Table) -> pa.Table:
    """A first stage that only fetches."""
    examples = fetch(block)
    return pa.table({name: t[name] for t in (block, examples) for name in t.column_names})


def run_over(
    model: Predictor,
    index: pd.DataFrame,
    description: str | None,
    cache: VectorCache | None = None,
    aside: bool = False,
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yields rows of `index`, with `tokens_dropped` and `tokens_encoded`, and the model's numbers
    for them. With a cache, both have each example's place in it."""
    prepare, predict = partial(_prepare, model), partial(_predict, model, cache)
    stages: tuple[Stage, Stage] = prepare, predict
    if model.pace.prepares_with_network:  # so both go to the worker that keeps its weights
        stages = (lambda block: block), (lambda block: predict(prepare(block)))
    also = PLACE if cache else ()
    if description and isinstance(model, Estimating):
        model.estimate(index)
    for rows, result in map_examples(stages, model.pace, index, description, also, aside):
        values = unnest(result["values"])[0].to_numpy()
        counts = result.drop_columns(["values", "shape"]).to_pandas().set_axis(rows.index)
        yield rows.assign(**counts), values.reshape(len(rows), *result["shape"][0].as_py())


def predict_all(model: Predictor, index: pd.DataFrame, description: str | None) -> np.ndarray:
    """The model's numbers, in the order of `index`."""
    rows, values = zip(*run_over(model, index, description, aside=True), strict=True)
    return answered(np.concatenate(values)[np.argsort(pd.concat(rows)["number"].to_numpy())])


def _plan(pace: Pace, characters: int, aside: bool) -> tuple[bool, float]:
    """Whether to use Ray, and how many characters a second one worker will do."""
    if pace.alone or not worth_ray(characters / pace.here, aside=aside):
        return False, pace.here
    if not pace.gpu:
        return True, pace.core
    if not ray_is_asked_for() and _has_room_for_one_network():
        return False, pace.here
    cluster = connect()
    return True, pace.gpu if cluster.gpus else pace.core * cpu_workers(cluster)[1]


def _has_room_for_one_network() -> bool:
    """If so, Ray would start a single worker, which is no faster than this process."""
    import torch
    from joblib import cpu_count

    if gpus := torch.cuda.device_count():
        return gpus == 1
    return cpu_count(only_physical_cores=True) <= min(torch.get_num_threads(), MOST_THREADS)


def _prepare(model: Predictor, block: pa.Table) -> pa.Table:
    features = model.prepare(fetch(block))
    for name in block.drop_columns(["part", "offset"]).column_names:
        features = features.append_column(name, block[name])
    return features


def _predict(model: Predictor, cache: VectorCache | None, features: pa.Table) -> pa.Table:
    columns = {name: features[name] for name in ("number", "tokens_dropped")}
    columns["tokens_encoded"] = np.zeros(len(features), np.int64)
    if isinstance(model, Reusing):
        values, vectors = model.predict_reusing(features, cache.recall(features) if cache else None)
        if vectors:
            columns["tokens_encoded"] = vectors["tokens_encoded"]
            columns |= cache.keep(vectors) if cache else {}
    else:
        values = model.predict(features)
    if not model.pace.alone and not np.isfinite(values).all():
        raise UserError(
            "The model's output is not a number. Check its weights. "
            "On a GPU, train it with model.precision set to full."
        )
    lists = nest(pa.array(values.ravel()), np.full(len(values), values[0].size))
    shapes = pa.repeat(pa.scalar(values.shape[1:]), len(values))
    return pa.table({**columns, "values": lists, "shape": shapes})
