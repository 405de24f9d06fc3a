from pydantic import Field

from clinray.encoder.settings import EncoderSettings
from clinray.runtime.settings import Seed

# These change how a run is carried out and not what it learns, so it resumes across them.
LOGISTICS = {"workers", "checkpoint_seconds"}


class TrainingSettings(EncoderSettings):
    # In a longer chunk, a first epoch often fails to find the one phrase that tells.
    usual_chunk_tokens = 256

    epochs: int = Field(4, ge=1)
    # Examples in one step, over all workers together.
    batch_size: int = Field(8, ge=1)
    # The encoder's. Unset, it falls with the encoder's width, and is 5e-5 for BERT-base.
    learning_rate: float | None = Field(None, gt=0)
    top_learning_rate: float = Field(5e-4, gt=0)
    join_learning_rate: float = Field(3e-3, gt=0)
    warmup: float = Field(0.1, ge=0, lt=1)
    weight_decay: float = Field(0.01, ge=0)
    dropout: float = Field(0.1, ge=0, lt=1)
    # Epochs without a better validation loss before training stops.
    patience: int = Field(2, ge=1)
    seed: Seed = 0
    # Unset: one for each GPU or, where there is none, for each node.
    workers: int | None = Field(None, ge=1)
    checkpoint_seconds: float = Field(300, ge=0)
