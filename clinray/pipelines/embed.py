"""`embed`: one vector for each note."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from clinray.encoder.pretrained import import_encoder
from clinray.encoder.settings import CONFIG, Described, EncoderSettings, Pooling, Precision
from clinray.models.embedding import Embedder
from clinray.pipelines.inference import run_over
from clinray.pipelines.notes import index_notes
from clinray.pipelines.rejects import record_rejects
from clinray.records.outputs import claim
from clinray.runtime.files import Location, PathLike, locate
from clinray.runtime.storage import working_folder

EMBEDDINGS = pa.schema(
    [("note_id", pa.string()), ("embedding", pa.list_(pa.float32())), ("input_hash", pa.string())]
)


@dataclass(frozen=True)
class Embedded:
    embeddings: Location
    embedded: int
    skipped: int
    rejected: int
    alarm: str | None


def embed(
    data: PathLike,
    out: PathLike,
    *,
    encoder: PathLike | None = None,
    pooling: Pooling | None = None,
    chunk_tokens: int | None = None,
    precision: Precision | None = None,
    columns: Mapping[str, str] | None = None,
) -> Embedded:
    """Write the mean of each note's chunk vectors to `out`.

    A second run embeds only what is new or changed, and keeps one row a note.
    """
    folder = locate(out)
    given = {"encoder": encoder and str(encoder), "pooling": pooling, "chunk_tokens": chunk_tokens}
    given["precision"] = precision
    settings = EncoderSettings.parse({k: v for k, v in given.items() if v is not None}, "embed")
    with working_folder() as work:
        index = index_notes(data, work, columns)
        fingerprint = import_encoder(settings, work / "encoder")
        config = Described.read(work / "encoder" / CONFIG)
        owner = {"job": "embed", "pooling": config.pooling, "chunk_tokens": config.chunk_tokens}
        with claim(folder, {**owner, "encoder": fingerprint}) as output:
            index = index.assign(note_id=index["example_id"])
            embeddings = output.parts("embeddings", EMBEDDINGS)
            done = embeddings.is_latest(index, "note_id", ["input_hash"])
            embeddings.remove("note_id", index["note_id"][~done])
            due = index[~done & index["left_out"].isna()]
            rejected, alarm = record_rejects(index, output, "note_id", len(due))
            embedder = Embedder(work / "encoder", reduced=settings.precision == "reduced")
            with embeddings.adding() as add:
                for rows, vectors in run_over(embedder, due, "Embedding"):
                    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
                    add({**rows, "embedding": lists})
    return Embedded(embeddings.folder, len(due), int(done.sum()), rejected, alarm)
