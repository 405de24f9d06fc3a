from typing import Literal

from pydantic import Field

from clinray.runtime.settings import Settings
from clinray.training.settings import TrainingSettings


class HierarchicalSettings(TrainingSettings):
    kind: Literal["hierarchical"] = "hierarchical"


class NgramSettings(Settings):
    kind: Literal["ngram"] = "ngram"
    longest_ngram: int = Field(2, ge=1, le=5)
    most_terms: int = Field(200_000, ge=1)
    # A term that few patients share could identify one, and the vocabulary is stored in MLflow.
    fewest_patients: int = Field(5, ge=3)
    # The inverse of the L2 penalty.
    c: float = Field(10, gt=0)


ModelSettings = HierarchicalSettings | NgramSettings
KINDS: dict[str, type[ModelSettings]] = {
    "hierarchical": HierarchicalSettings,
    "ngram": NgramSettings,
}
