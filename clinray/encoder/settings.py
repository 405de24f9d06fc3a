from typing import Literal

from pydantic import Field

from clinray.runtime.settings import Settings

Pooling = Literal["cls", "mean"]
Precision = Literal["mixed", "full"]


class EncoderSettings(Settings):
    encoder: str = "emilyalsentzer/Bio_ClinicalBERT"
    # Unset, it is 512, or the encoder's own limit if that is less.
    chunk_tokens: int | None = Field(None, ge=8)
    pooling: Pooling = "cls"
    precision: Precision = "mixed"
