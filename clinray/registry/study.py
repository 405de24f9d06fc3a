"""What the report says of the data and the model, beyond their scores. It holds only totals."""

from clinray.decisions.drift import Reference
from clinray.runtime.settings import Settings

LEAKS_FROM_AUROC = 0.75


class Study(Settings):
    data_fingerprint: str
    counts: dict[str, dict[str, dict[str, int]]]  # by target, split and class
    left_out: dict[str, int]
    population: dict[str, dict[str, float]]  # by row, then by label
    audit: dict[str, float]  # by target: the AUROC of lengths and counts alone
    reviewed: int = 0  # training examples from people's answers
    reference: Reference | None = None  # for drift; a bundle's study has one
    top_terms: dict[str, dict[str, list[str]]] = {}  # by label, then by kind of input
    concepts: dict[str, list[tuple[str, float, float]]] = {}  # by label: importance, and share
    ablation: dict[str, float] = {}  # the AUROC with some kinds of input hidden
    repeats: dict[str, dict[str, list[float]]] = {}  # by seeds or folds, then by figure

    @property
    def leaks(self) -> bool:
        return max(self.audit.values(), default=0) >= LEAKS_FROM_AUROC
