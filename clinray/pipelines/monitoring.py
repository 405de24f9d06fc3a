"""The bundle's reference, and each night's comparison with it."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clinray.cohorts.splits import patients_of
from clinray.decisions import drift
from clinray.decisions.drift import Reference, Shift, Spread
from clinray.records.buckets import BYTES_A_SECOND
from clinray.records.lists import unnest
from clinray.records.results import probability_columns
from clinray.registry.bundle import SCORES, Bundle
from clinray.registry.heldout import HeldOut
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.stages import fan_out, worth_ray

SAMPLED = 2000
SIZES = {
    "characters": "the number of characters",
    "n_notes": "the number of notes",
    "n_events": "the number of events",
}
TERMS = {"notes": "their words", "events": "their events", "static": "their static fields"}


def reference_of(index: pd.DataFrame, inputs: tuple[str, ...]) -> Reference:
    sample = _sample(index)
    return Reference(
        patients=_patients(sample),
        sizes={name: drift.quantiles(sample[name].to_numpy()) for name in SIZES},
        terms={kind: Spread.of(rows) for kind, rows in _sketches(sample, inputs).items()},
    )


def find_shifts(bundle: Bundle, index: pd.DataFrame, predictions: pd.DataFrame) -> list[Shift]:
    """Of the examples in `index`, and their predictions. Too few show nothing."""
    usual, sample = bundle.manifest.study.reference, _sample(index)
    if usual is None or _patients(index) < drift.FEWEST_PATIENTS:
        return []
    noise = 1 / usual.patients + 1 / _patients(sample)
    shifts = [
        drift.in_values(name, np.array(values), sample[name].to_numpy(), noise, SIZES[name])
        for name, values in usual.sizes.items()
    ]
    for kind, sketches in _sketches(sample, tuple(usual.terms)).items():
        shifts.append(drift.in_terms(kind, usual.terms[kind], sketches, noise, TERMS[kind]))

    held_out, classes = HeldOut.load(bundle.folder / SCORES), bundle.targets.classes
    noise = 1 / held_out.cases["patient"].nunique() + 1 / _patients(index)
    for t, (target, policy) in enumerate(bundle.manifest.policies.items()):
        then = policy.calibrator(held_out.raw["model"][:, t])
        now = predictions[predictions["target"] == target][probability_columns(classes)].to_numpy()
        for k in range(len(classes) == 2, len(classes)):
            what = f"the probability that {target} is {classes[k]}"
            shifts.append(drift.in_values("scores", then[:, k], now[:, k], noise, what))
    return shifts


def tell(shifts: list[Shift], count: int, unit: str) -> str | None:
    """The alarm, if there is one."""
    found = sorted(drift.alarming(shifts), key=lambda shift: (shift.name == "scores", -shift.size))
    told = list({shift.name: shift.told for shift in reversed(found)}.values())[::-1]
    if not told:
        return None
    return (
        f"The {count:,} {unit}s just scored differ from those that the model was made for: "
        f"{'; '.join(told)}. The results are written, but may be less accurate than its report "
        "says. Check that the export is whole and from the usual source. If it is, label some of "
        "these and run `clinray evaluate`."
    )


def _sample(index: pd.DataFrame) -> pd.DataFrame:
    return index.sample(min(len(index), SAMPLED), random_state=0)


def _patients(index: pd.DataFrame) -> int:
    return patients_of(index).nunique()


def _sketches(sample: pd.DataFrame, kinds: tuple[str, ...]) -> dict[str, np.ndarray]:
    blocks = [places_of(rows) for _, rows in sample.groupby("part")]
    on_ray = worth_ray(sample["characters"].sum() / BYTES_A_SECOND, aside=True)
    table = pa.concat_tables(fan_out(partial(_sketch_block, kinds), blocks, on_ray=on_ray))
    return {kind: unnest(table[kind])[0].to_numpy().reshape(len(table), -1) for kind in kinds}


def _sketch_block(kinds: tuple[str, ...], block: pa.Table) -> pa.Table:
    examples = fetch(block)
    return pa.table({kind: list(drift.sketch(examples[kind], kind == "notes")) for kind in kinds})
