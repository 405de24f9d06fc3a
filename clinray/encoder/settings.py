from typing import ClassVar, Literal

from pydantic import Field

from clinray.runtime.settings import Settings

Pooling = Literal["cls", "mean"]
Precision = Literal["mixed", "full", "reduced"]


class EncoderSettings(Settings):
    usual_chunk_tokens: ClassVar[int] = 512

    # Unset, it is the usual length, or the encoder's own limit if that is less.
    chunk_tokens: int | None = Field(None, ge=8)
    encoder: str = "emilyalsentzer/Bio_ClinicalBERT"
    pooling: Pooling = "cls"
    precision: Precision = "mixed"
