from typing import Literal

from pydantic import Field, field_validator

from clinray.concepts.settings import AnnotatorSettings, JudgeSettings
from clinray.runtime.settings import Settings
from clinray.training.settings import TrainingSettings


class VocabularySettings(Settings):
    # A term that few patients share could identify one, and the vocabulary is stored in MLflow.
    fewest_patients: int = Field(5, ge=3)


class HierarchicalSettings(TrainingSettings, VocabularySettings):
    kind: Literal["hierarchical"] = "hierarchical"
    event_pooling: Literal["max", "start"] = "max"


class TermSettings(VocabularySettings):
    longest_ngram: int = Field(2, ge=1, le=5)
    most_terms: int = Field(200_000, ge=1)
    weighting: Literal["tfidf", "binary"] = "tfidf"
    stem: bool = False
    drop_stop_words: bool = False
    seed: int = Field(0, ge=0, lt=2**31)


class NgramSettings(TermSettings):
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


class ConceptSettings(AnnotatorSettings, VocabularySettings):
    kind: Literal["concepts"] = "concepts"
    classifier: Literal["logistic", "boosting"] = "logistic"
    c: float = Field(1, gt=0)
    seed: int = Field(0, ge=0, lt=2**31)


class AskSettings(VocabularySettings):
    kind: Literal["ask"] = "ask"
    judge: JudgeSettings
    question: str | None = None
    most_characters: int = Field(12_000, ge=1)
    seed: int = Field(0, ge=0, lt=2**31)

    @field_validator("judge")
    @classmethod
    def _is_a_server(cls, judge: JudgeSettings) -> JudgeSettings:
        if judge.url is None:
            raise ValueError("asking outright takes a language model. Set its url and model.")
        return judge


SparseSettings = NgramSettings | SvmSettings | MlpSettings
ModelSettings = HierarchicalSettings | SparseSettings | ConceptSettings | AskSettings
READ_ONLY_NOTES = ("concepts", "ask")
KINDS: dict[str, type[ModelSettings]] = {
    "hierarchical": HierarchicalSettings,
    "ngram": NgramSettings,
    "svm": SvmSettings,
    "mlp": MlpSettings,
    "concepts": ConceptSettings,
    "ask": AskSettings,
}
