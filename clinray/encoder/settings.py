from typing import Any, ClassVar, Literal

from pydantic import Field

from clinray.runtime.settings import Settings

Pooling = Literal["cls", "mean"]
Precision = Literal["mixed", "full", "reduced"]

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CONFIG = "encoder.json"


class EncoderSettings(Settings):
    usual_chunk_tokens: ClassVar[int] = 512

    # Unset, it is the usual length, or the encoder's own limit if that is less.
    chunk_tokens: int | None = Field(None, ge=8)
    encoder: str = "emilyalsentzer/Bio_ClinicalBERT"
    pooling: Pooling = "cls"
    precision: Precision = "mixed"


class Described(Settings):
    """An encoder folder's CONFIG. It has the shape of our own BERT, or transformers' config."""

    chunk_tokens: int
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    pooling: Pooling
    width: int
    layers: int
    bert: dict[str, Any] | None
    precision: Precision
    transformers: dict[str, Any] | None
