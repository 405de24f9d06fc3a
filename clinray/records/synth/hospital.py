"""Simulating a thousand patients at a time. A patient is the same in a hospital of any size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinray.records.schemas import DISCHARGE_SUMMARY
from clinray.records.synth import conditions as lore

WARD = 1000
NOW = pd.Timestamp("2205-01-01 12:00")
HOUR = pd.Timedelta(hours=1)
SHOWS, SHOWS_FALSELY, LABEL_NOISE = 0.6, 0.03, 0.01
WORDS_A_SENTENCE = 7
LONG_SHARE = 0.02
EVENTS_A_NOTE = 4


@dataclass(frozen=True)
class Size:
    notes_a_stay: int
    words_a_note: int


class Ward:
    """Each table has a `patient` number. All but `patients` have a `stay` number too."""

    def __init__(self, seed: int, number: int, size: Size, hidden_name: str) -> None:
        self.random, self.size = np.random.default_rng([seed, number]), size
        self.has = pd.DataFrame(
            {name: self._chance(c.prevalence, WARD) for name, c in lore.CONDITIONS.items()}
        )
        self.stays = self._stays(number * WARD)
        self.has = self.has.iloc[self.stays["patient"] % WARD].reset_index(drop=True)
        self.patients = self._patients()
        self.orders, self.diagnoses = self._orders(), self._diagnoses()
        self.events, self.notes = self._events(), self._notes(hidden_name)

    def _chance(self, chance: float | np.ndarray, n: int | None = None) -> np.ndarray:
        return self.random.random(len(self.stays) if n is None else n) < chance

    def _shows(self, truth: pd.Series) -> np.ndarray:
        return self._chance(np.where(truth, SHOWS, SHOWS_FALSELY))

    def _pick(self, choices: list, n: int) -> np.ndarray:
        return np.array(choices, object)[self.random.integers(len(choices), size=n)]

    def _during(self, stays: pd.DataFrame, first_day: bool = False) -> pd.Series:
        span = stays["hours"].clip(upper=20) if first_day else stays["hours"]
        return (stays["admitted"] + self.random.random(len(stays)) * span * HOUR).dt.floor("min")

    def _repeated(self, mean: float) -> pd.DataFrame:
        """Each stay's row, the more often the longer it lasts."""
        counts = self.random.poisson(mean * self.stays["hours"] / self.stays["hours"].mean())
        return self.stays.loc[self.stays.index.repeat(counts)]

    def _stays(self, first_patient: int) -> pd.DataFrame:
        patient = np.repeat(np.arange(WARD), 1 + self.random.poisson(0.25, WARD).clip(max=3))
        n, nth = len(patient), pd.Series(patient).groupby(patient).cumcount().to_numpy()
        days = self.random.uniform(2_000, 30_000, WARD)[patient] - 400 * nth
        # A few patients are in the hospital now.
        days = np.where(
            self._chance(0.01, WARD)[patient], 400 * nth + self.random.random(n) * 3, days
        )
        hours = np.where(self._chance(0.04, n), 6, 40) + self.random.exponential(
            90, n
        ) * self._chance(0.95, n)
        admitted = (NOW - pd.Series(days) * 24 * HOUR).dt.floor("min")
        discharged = (admitted + hours * HOUR).dt.floor("min")
        opioid = self.random.choice(
            ["early", "late", "never", "unknown"], n, p=[0.15, 0.35, 0.47, 0.03]
        )
        referred = self._chance(np.where(self.has["opioid use disorder"][patient], SHOWS, 0.2), n)
        planned = self._chance(np.where(opioid == "late", SHOWS, 0.2), n)
        return pd.DataFrame(
            {
                "patient": first_patient + patient,
                "stay": (first_patient + patient) * 4 + nth,
                "admitted": admitted,
                "discharged": discharged.mask(discharged > NOW),
                "hours": hours,
                "opioid": opioid,
                "icd_version": self.random.choice([9, 10], n),
                "admission_type": np.where(planned, "ELECTIVE", "EMERGENCY"),
                "admission_location": np.where(referred, "WALK-IN", "PHYSICIAN REFERRAL"),
                **{
                    name: self._pick(values, WARD)[patient]
                    for name, values in lore.STAY_FIELDS.items()
                },
            }
        )

    def _patients(self) -> pd.DataFrame:
        first = self.stays.sort_values("admitted").drop_duplicates("patient").sort_index()
        age = self.random.uniform(18, 95, WARD)
        for name, condition in lore.CONDITIONS.items():
            typical = self.has[name][first.index] & self._chance(SHOWS, WARD)
            age = np.where(typical, condition.age + self.random.normal(0, 3, WARD), age)
        return first[["patient", "admitted"]].assign(age=age, sex=self._pick(["F", "M"], WARD))

    def _orders(self) -> pd.DataFrame:
        stays = self.stays.query("opioid != 'unknown'")
        given = stays.query("opioid != 'never'")
        late = 26 + self.random.random(len(given)) * (given["hours"] - 26).clip(0, 24)
        after = np.where(given["opioid"] == "early", self.random.uniform(-2, 20, len(given)), late)
        opioids = given.assign(
            time=(given["admitted"] + after * HOUR).dt.floor("min"),
            drug=self._pick(lore.OPIOIDS, len(given)),
        )
        self.stays["first_opioid"] = opioids["time"]
        others = pd.concat([stays] * 3)
        others = others.assign(
            time=self._during(others), drug=self._pick(lore.OTHER_DRUGS, len(others))
        )
        return _known([opioids, others], "time", "drug")

    def _diagnoses(self) -> pd.DataFrame:
        coded = self.stays["discharged"].notna() & ~self._chance(0.01)
        rows = []
        for name, condition in lore.CONDITIONS.items():
            billed = self.has[name] ^ self._chance(LABEL_NOISE)
            rows.append(
                self.stays[coded & billed].assign(icd9=condition.icd9, icd10=condition.icd10)
            )
        for place, (icd9, icd10) in enumerate(lore.OTHER_CODES):
            rows.append(
                self.stays[coded & self._chance(0.3 if place else 1)].assign(icd9=icd9, icd10=icd10)
            )
        return pd.concat(rows).sort_values("stay", kind="stable")

    def _events(self) -> pd.DataFrame:
        names = [(kind, name) for kind, names in lore.ROUTINE_EVENTS.items() for name in names]
        routine = self._repeated(EVENTS_A_NOTE * self.size.notes_a_stay)
        kinds, items = np.array(names)[self.random.integers(len(names), size=len(routine))].T
        rows = [routine.assign(kind=kinds, item=items, time=self._during(routine))]
        for name, condition in lore.CONDITIONS.items():
            shown = self.stays[self._shows(self.has[name])]
            rows.append(shown.assign(kind="lab", item=condition.event, time=self._during(shown)))
        hurt = self.stays[self._shows(self.stays["opioid"] == "late")]
        rows.append(
            hurt.assign(kind="procedure", item=lore.PAIN_EVENT, time=self._during(hurt, True))
        )
        dosed = self.stays.dropna(subset="first_opioid")
        rows.append(
            dosed.assign(kind="input", item="Morphine Sulfate", time=dosed["first_opioid"] + HOUR)
        )
        events = _known(rows, "time", "kind", "item")
        n = len(events)
        stored = events["time"] + self.random.integers(-20, 90, n) * pd.Timedelta(minutes=1)
        return events.assign(
            stored=stored.clip(upper=NOW),
            abnormal=self._chance(0.3, n),
            outpatient=self._chance(0.02, n),
        )

    def _notes(self, hidden_name: str) -> pd.DataFrame:
        stays = self.stays
        signs = pd.Series("", stays.index)
        named = pd.Series("", stays.index)
        for name, condition in lore.CONDITIONS.items():
            signs += np.where(self._shows(self.has[name]), f" {condition.sign}", "")
            named += np.where(
                self.has[name] & self._chance(0.3), f" Diagnosis: {condition.diagnosis}.", ""
            )
        pain = np.where(self._shows(stays["opioid"] == "late"), f" {lore.PAIN_SIGN}", "")
        daily = self._repeated(max(0, self.size.notes_a_stay - 2))
        times = self._during(daily)
        dosed = np.where(times > daily["first_opioid"], " Morphine was given.", "")
        written = stays["discharged"] + self.random.integers(-3, 12, len(stays)) * HOUR
        notes = _known(
            [
                stays.assign(type="radiology", time=self._during(stays, True), ending=pain),
                daily.assign(
                    type=self._pick(["nursing", "physician"], len(daily)), time=times, ending=dosed
                ),
                stays.assign(type=DISCHARGE_SUMMARY, time=written, ending=signs + named)[
                    self._chance(0.98)
                ],
            ],
            "time",
            "type",
            "ending",
        )
        n = len(notes)
        return notes.assign(
            text=self._routine_text(n, hidden_name) + notes["ending"],
            stored=(notes["time"] + self.random.integers(0, 180, n) * pd.Timedelta(minutes=1)).clip(
                upper=NOW
            ),
            error=self._chance(0.005, n) & (notes["type"] != DISCHARGE_SUMMARY),
            outpatient=self._chance(0.02, n) & (notes["type"] == "radiology"),
        )

    def _routine_text(self, n: int, hidden_name: str) -> pd.Series:
        """What tells comes after this, so in a long note it comes late."""
        pool = [
            sentence.format(a=120 + i % 29, b=60 + i % 37, c=2 + i % 5, name=hidden_name)
            for i in range(60)
            for sentence in lore.ROUTINE
        ]
        counts = 1 + self.random.poisson(self.size.words_a_note / WORDS_A_SENTENCE, n)
        counts += self._chance(LONG_SHARE, n) * self.random.integers(60, 120, n)
        sentences = pa.array(pool, pa.large_string()).take(
            self.random.integers(len(pool), size=counts.sum())
        )
        by_note = pa.LargeListArray.from_arrays(np.r_[0, counts.cumsum()], sentences)
        return pc.binary_join(by_note, pa.scalar(" ", pa.large_string())).to_pandas()


def _known(pieces: list[pd.DataFrame], *columns: str) -> pd.DataFrame:
    """The rows whose time has come."""
    rows = pd.concat(piece[["patient", "stay", *columns]] for piece in pieces)
    return rows[rows["time"] <= NOW].sort_values(["stay", "time"]).reset_index(drop=True)
