from typing import ClassVar, Literal

from pydantic import Field, field_validator

from clinray.concepts.lists import read_concepts
from clinray.concepts.settings import AnnotatorSettings, JudgeSettings
from clinray.encoder.hub import find_encoder
from clinray.runtime.settings import Seed, Settings
from clinray.training.settings import TrainingSettings


class KindSettings(Settings):
    """What every kind has, and all that other packages may ask of one."""

    reads_only_notes: ClassVar[bool] = False
    is_network: ClassVar[bool] = False
    is_baseline: ClassVar[bool] = False
    has_concepts: ClassVar[bool] = False

    seed: Seed = 0
    # A term that few patients share could identify one, and the vocabulary is stored in MLflow.
    fewest_patients: int = Field(5, ge=3)

    @property
    def may_reduce_precision(self) -> bool:
        return False

    def check(self, inputs: tuple[str, ...]) -> None:
        """Refuse at once what would otherwise fail after some work."""


class HierarchicalSettings(TrainingSettings, KindSettings):
    is_network = True

    kind: Literal["hierarchical"] = "hierarchical"
    event_pooling: Literal["max", "start"] = "max"

    @property
    def may_reduce_precision(self) -> bool:
        return self.precision == "reduced"

    def check(self, inputs: tuple[str, ...]) -> None:
        if "notes" in inputs:
            find_encoder(self.encoder)


class TermSettings(KindSettings):
    longest_ngram: int = Field(2, ge=1, le=5)
    most_terms: int = Field(200_000, ge=1)
    weighting: Literal["tfidf", "binary"] = "tfidf"
    stem: bool = False
    drop_stop_words: bool = False


class NgramSettings(TermSettings):
    is_baseline = True

    kind: Literal["ngram"] = "ngram"
    c: float = Field(10, gt=0)  # the inverse of the L2 penalty


class SvmSettings(TermSettings):
    kind: Literal["svm"] = "svm"
    c: float = Field(1, gt=0)


class MlpSettings(TermSettings):
    kind: Literal["mlp"] = "mlp"
    most_terms: int = Field(20_000, ge=1)
    hidden: tuple[int, ...] = (256, 128, 64, 32, 16)
    epochs: int = Field(30, ge=1)


class ConceptSettings(AnnotatorSettings, KindSettings):
    reads_only_notes = is_network = has_concepts = True

    kind: Literal["concepts"] = "concepts"
    classifier: Literal["logistic", "boosting"] = "logistic"
    c: float = Field(1, gt=0)

    def check(self, inputs: tuple[str, ...]) -> None:
        read_concepts(self.concepts)


class AskSettings(KindSettings):
    reads_only_notes = True

    kind: Literal["ask"] = "ask"
    judge: JudgeSettings
    question: str | None = None
    most_characters: int = Field(12_000, ge=1)

    @field_validator("judge")
    @classmethod
    def _is_a_server(cls, judge: JudgeSettings) -> JudgeSettings:
        if judge.url is None:
            raise ValueError("asking outright takes a language model. Set its url and model.")
        return judge


SparseSettings = NgramSettings | SvmSettings | MlpSettings
ModelSettings = HierarchicalSettings | SparseSettings | ConceptSettings | AskSettings
KINDS: dict[str, type[ModelSettings]] = {
    "hierarchical": HierarchicalSettings,
    "ngram": NgramSettings,
    "svm": SvmSettings,
    "mlp": MlpSettings,
    "concepts": ConceptSettings,
    "ask": AskSettings,
}
