"""Running a model over examples: here if that is quick, or else on every GPU or core of Ray."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.models.interface import Pace, Predictor
from clinray.models.tokens import LATEST
from clinray.records.lists import nest, unnest, within_budget
from clinray.runtime.cluster import connect
from clinray.runtime.errors import UserError
from clinray.runtime.progress import progress
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.stages import cpu_workers, through_model, worth_ray

# Results arrive a block at a time, so this also bounds what a kill can lose.
SECONDS_A_BLOCK = 3
CHARACTERS_BESIDE_NOTES = 10  # what an example, or ten of its events, cost
LARGEST_BLOCK = 4_000_000  # characters


def run_over(
    model: Predictor, index: pd.DataFrame, description: str | None
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yields rows of `index`, with `tokens_dropped`, and the model's numbers for them.

    With no description it runs here and in silence, as a task on Ray must.
    """
    if index.empty:
        return
    sizes = index["characters"] + CHARACTERS_BESIDE_NOTES * (
        1 + index["n_events"].clip(upper=LATEST["events"]) // 10
    )
    index = index.assign(number=np.arange(len(index)), characters=sizes)
    by_place = index.sort_values(["part", "offset"])
    total = int(index["characters"].sum())
    on_ray, pace = _plan(model.pace, total) if description else (False, model.pace.core)
    places = places_of(by_place, "number")
    budget = min(LARGEST_BLOCK, pace * SECONDS_A_BLOCK)
    blocks = [
        places.take(rows) for rows in within_budget(by_place["characters"].to_numpy(), budget)
    ]
    stages = partial(_prepare, model), partial(_predict, model)
    done = 0
    with progress(description or "", total) as show:
        for result in through_model(*stages, blocks, on_ray=on_ray, use_gpus=bool(model.pace.gpu)):
            rows = index.iloc[result["number"].to_numpy()]
            values = (
                unnest(result["values"])[0]
                .to_numpy()
                .reshape(len(rows), *result["shape"][0].as_py())
            )
            yield rows.assign(tokens_dropped=result["tokens_dropped"].to_numpy()), values
            done += rows["characters"].sum()
            show(done)


def predict_all(model: Predictor, index: pd.DataFrame, description: str | None) -> np.ndarray:
    """The model's numbers, in the order of `index`."""
    rows, values = zip(*run_over(model, index, description), strict=True)
    return np.concatenate(values)[np.argsort(pd.concat(rows)["number"].to_numpy())]


def _plan(pace: Pace, characters: int) -> tuple[bool, float]:
    """Whether to use Ray, and how many characters a second one worker will do."""
    here = pace.core
    if pace.gpu:  # a network, which uses this machine's GPU or all of its cores
        import torch

        here = pace.gpu if torch.cuda.is_available() else pace.core * torch.get_num_threads()
    if not worth_ray(characters / here):
        return False, here
    cluster = connect()
    return True, pace.gpu if pace.gpu and cluster.gpus else pace.core * cpu_workers(cluster)[1]


def _prepare(model: Predictor, block: pa.Table) -> pa.Table:
    return model.prepare(fetch(block)).append_column("number", block["number"])


def _predict(model: Predictor, features: pa.Table) -> pa.Table:
    values = model.predict(features)
    if not np.isfinite(values).all():
        raise UserError(
            "The model's output is not a number. Check its weights. "
            "On a GPU, train it with model.precision set to full."
        )
    lists = nest(pa.array(values.ravel()), np.full(len(values), values[0].size))
    shapes = pa.repeat(pa.scalar(values.shape[1:]), len(values))
    return pa.table(
        {**{k: features[k] for k in ("number", "tokens_dropped")}, "values": lists, "shape": shapes}
    )
