"""One vector for each short text, such as a sentence or a name."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from clinray.encoder.chunks import Chunker
from clinray.encoder.network import Encoder
from clinray.runtime.files import Location


class TextEncoder:
    """It loads its weights on first use, so it is cheap to send to a worker."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.chunker = folder, Chunker.load(folder)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.for_inference(self.folder)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        encoder, chunks = self.encoder, self.chunker.firsts(texts)
        with torch.inference_mode():
            return encoder(chunks).cpu().numpy()

    def unit(self, texts: Sequence[str]) -> np.ndarray:
        """Of length 1, so that a product is a cosine."""
        vectors = self(texts)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def __getstate__(self) -> dict[str, object]:
        return {"folder": self.folder, "chunker": self.chunker}
