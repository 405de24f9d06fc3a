from ipaddress import ip_address
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from clinray.encoder.settings import SENTENCE_ENCODER
from clinray.runtime.settings import Settings
from clinray.training.settings import TrainingSettings

LOCAL_JUDGE = "cross-encoder/nli-deberta-v3-small"


class JudgeSettings(Settings):
    """An entailment model on this machine or, with a `url`, a language model on a server."""

    model: str = LOCAL_JUDGE
    url: str | None = None
    allow_hosts: tuple[str, ...] = ()  # to see notes
    concurrency: int = Field(8, ge=1, le=1024)
    timeout: float = Field(120, gt=0)
    retries: int = Field(4, ge=0, le=20)

    @model_validator(mode="after")
    def _notes_go_only_where_allowed(self) -> Self:
        if self.url is None:
            return self
        address = urlsplit(self.url)
        if address.scheme not in ("http", "https") or not (host := address.hostname):
            raise ValueError("the url is like http://127.0.0.1:8000/v1.")
        if "@" in address.netloc or address.query or "\\" in self.url:
            raise ValueError("the url is stored, so it may hold no login. Set CLINRAY_JUDGE_KEY.")
        if not _is_loopback(host) and host not in (name.lower() for name in self.allow_hosts):
            raise ValueError(
                f"notes would be sent to {host}. If it may see them, add it to allow_hosts."
            )
        if self.model == LOCAL_JUDGE:
            raise ValueError("with a url, set model to the name that the server knows.")
        return self


class RetrievalSettings(Settings):
    rule: Literal["threshold", "top", "share", "none"] = "threshold"
    encoder: str = SENTENCE_ENCODER
    threshold: float = Field(0.26, ge=-1, le=1)  # a cosine
    top: float = Field(0.1, gt=0, le=1)  # a share of the notes
    sample: int = Field(300, ge=1)  # notes, that set the thresholds of `top` and `share`
    sentences: int = Field(1, ge=1, le=5)  # in a passage
    most_passages: int = Field(3, ge=1)  # of a note, for one concept
    prefix: str = ""  # for an encoder that takes an instruction


class JudgingSettings(Settings):
    judge: JudgeSettings = JudgeSettings()
    retrieval: RetrievalSettings = RetrievalSettings()


class AnnotatorSettings(JudgingSettings):
    concepts: str  # a file, or a starter list's name


class DistillSettings(TrainingSettings):
    unused = frozenset(
        ["chunk_tokens", "pooling", "learning_rate", "join_learning_rate", "dropout", "patience"]
    )

    encoder: str = LOCAL_JUDGE  # the student
    rank: int = Field(16, ge=1)
    most_pairs: int = Field(125_000, ge=1)
    epochs: int = Field(2, ge=1)
    batch_size: int = Field(32, ge=1)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
