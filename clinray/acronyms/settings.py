from typing import Any, Literal

from pydantic import Field

from clinray.cohorts.repeats import Repeats
from clinray.decisions.limits import Limits
from clinray.encoder.settings import SENTENCE_ENCODER, Pooling
from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.settings import Seed, Settings, nested
from clinray.training.settings import TrainingSettings


class GuessCosts(Settings):
    mistake: float = Field(4, gt=0)
    review: float = Field(1, ge=0)


class StudySettings(Repeats):
    context_words: int = Field(12, ge=1, le=1000)  # on each side
    costs: GuessCosts = GuessCosts()
    limits: Limits = Limits()
    # These bound the driver's memory, however large the corpus is.
    most_senses: int = Field(200_000, ge=1)
    most_contexts: int = Field(300_000, ge=1)
    most_characters: int = Field(100_000_000, ge=1)  # of notes


class SharedSettings(TrainingSettings, StudySettings):
    kind: Literal["shared"] = "shared"
    encoder: str = SENTENCE_ENCODER
    pooling: Pooling = "mean"
    pairs: int = Field(80_000, ge=0)  # of a context and its missing words
    epochs: int = Field(1, ge=1)
    batch_size: int = Field(1, ge=1)  # in groups of pairs
    warmup: float = Field(0.03, ge=0, lt=1)
    dropout: float = Field(0, ge=0, lt=1)
    rounds: int = Field(1, ge=0)  # of adapting to the acronyms in the notes


class PublishedSettings(StudySettings):
    context_words: int = Field(160, ge=1, le=1000)
    equal_classes: bool = True


class LogisticSettings(PublishedSettings):
    kind: Literal["logistic"] = "logistic"
    seed: Seed = 0


class BertSettings(TrainingSettings, PublishedSettings):
    usual_chunk_tokens = 512

    kind: Literal["bert"] = "bert"
    encoder: str = "google-bert/bert-base-cased"
    learning_rate: float | None = Field(2e-5, gt=0)
    epochs: int = Field(3, ge=1)
    batch_size: int = Field(16, ge=1)


ExpanderSettings = SharedSettings | LogisticSettings | BertSettings
KINDS: dict[str, type[ExpanderSettings]] = {
    "shared": SharedSettings,
    "logistic": LogisticSettings,
    "bert": BertSettings,
}
PRESETS: dict[str, dict[str, Any]] = {
    "classe-gator-published": {"kind": "logistic", "seeds": 10, "folds": 5},
    "classe-gator-bert-published": {"kind": "bert", "seeds": 10, "folds": 5},
}


def expander_settings(preset: str | None, changes: dict[str, Any]) -> ExpanderSettings:
    """`changes` has dotted keys, as `--set` does."""
    given = nested(dict(PRESETS[known_preset(preset)]) if preset else {}, changes)
    kind = str(given.get("kind", "shared")).lower()
    if kind not in KINDS:
        raise UserError(f"--set: unknown kind '{kind}'. The kinds are: {', '.join(KINDS)}.")
    return KINDS[kind].parse(given, "--set")


def known_preset(name: str) -> str:
    if name not in PRESETS:
        cure = did_you_mean(name, PRESETS) or f" The presets are: {', '.join(PRESETS)}."
        raise UserError(f"There is no preset '{name}'.{cure}")
    return name
