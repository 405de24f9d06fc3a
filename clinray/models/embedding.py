"""One vector a note, from a pretrained encoder."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from clinray.encoder.cache import Memo
from clinray.encoder.chunks import Chunker
from clinray.encoder.devices import reducing_pays
from clinray.encoder.network import Encoder
from clinray.encoder.pace import pace_of
from clinray.models.tokens import Tokens
from clinray.records.lists import offsets_of, unnest
from clinray.runtime.files import Location


class Embedder:
    def __init__(self, folder: Location, reduced: bool = False) -> None:
        self.folder, self.reduced = folder, reduced
        self.tokens = Tokens(Chunker.load(folder), {})
        self.pace = pace_of(folder)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.for_inference(self.folder, self.reduced and reducing_pays())

    def prepare(self, examples: pa.Table) -> pa.Table:
        return self.tokens(examples)

    def predict(self, features: pa.Table) -> np.ndarray:
        """The mean of each note's chunk vectors."""
        chunks, chunks_each = unnest(unnest(features["notes"])[0])
        encode = Memo(self.encoder, None)
        with torch.inference_mode():
            vectors = encode(chunks).cpu().numpy()
        sums = np.add.reduceat(vectors, offsets_of(chunks_each)[:-1])
        return sums / chunks_each[:, None].astype(np.float32)
