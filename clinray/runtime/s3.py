"""An object or a prefix on S3, with the parts of `pathlib.Path` that mean the same there.

Unlike the general-purpose wrappers, it never takes a failed request for a missing file.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import IO, Any, Self

from clinray.runtime.errors import StorageError
from clinray.runtime.privacy import keep_private

MISSING = ("404", "NoSuchKey")
CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict")
CURES = {
    "NoSuchBucket": "Check the bucket's name, or create it.",
    "NoCredentialsError": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For an "
    "EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false.",
    **dict.fromkeys(
        ["403", "AccessDenied", "ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch"],
        "Check the AWS credentials, and what they may do.",
    ),
}


@cache
def client() -> Any:
    """Credentials, region and endpoint come from the usual AWS variables and files."""
    keep_private()
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "max_attempts": 5}
    config = Config(retries=retries, connect_timeout=5, read_timeout=20, max_pool_connections=32)
    try:
        return boto3.Session().client("s3", config=config)
    except ValueError:
        raise StorageError("AWS_ENDPOINT_URL is no URL. Start it with https://.") from None


@dataclass(frozen=True, order=True)
class S3Path:
    bucket: str
    key: str

    @classmethod
    def parse(cls, url: str) -> Self:
        bucket, _, key = url.partition("://")[2].partition("/")
        return cls(bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        """Two slashes in a row make another key, so those of this one stay."""
        steps = self.key.split("/") if self.key else []
        for step in PurePosixPath(str(name).lstrip("/")).parts:
            steps = steps[:-1] if step == ".." else [*steps, step]
        return type(self)(self.bucket, "/".join(steps))

    @property
    def parent(self) -> Self:
        return self / ".."

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    def mkdir(self, mode: int = 0, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no making."""

    def is_file(self) -> bool:
        try:
            return bool(self.key and self.request("head_object"))
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        return any(self.objects(MaxKeys=1))

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(_Stream(self), 2**20)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        self.upload(io.BytesIO(content))

    def unlink(self, missing_ok: bool = True) -> None:
        self.request("delete_object")

    def upload(self, content: IO[bytes]) -> None:
        with self.explained():
            client().upload_fileobj(content, self.bucket, self.key)

    def download(self, to: IO[bytes]) -> None:
        with self.explained():
            client().download_fileobj(self.bucket, self.key, to)

    def copy_from(self, other: "S3Path") -> None:
        with self.explained():
            client().copy({"Bucket": other.bucket, "Key": other.key}, self.bucket, self.key)

    def put_if(self, content: bytes, replacing: str | None) -> str:
        """Write only over the object with this ETag or, given none, where there is no object.
        Returns the new ETag, or raises FileExistsError."""
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        return self.request("put_object", Body=content, **condition)["ETag"]

    def objects(self, **options: Any) -> Iterator[dict[str, Any]]:
        """S3's entry for each object under this prefix."""
        with self.explained():
            pages = client().get_paginator("list_objects_v2")
            prefix = f"{self.key}/".lstrip("/")
            for page in pages.paginate(Bucket=self.bucket, Prefix=prefix, **options):
                yield from page.get("Contents", ())

    def request(self, action: str, **options: Any) -> dict[str, Any]:
        with self.explained():
            return getattr(client(), action)(Bucket=self.bucket, Key=self.key, **options)

    @contextmanager
    def explained(self) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, OSError) as error:
            cause = getattr(error, "backend_error", error)  # smart_open wraps the client's errors
            code = type(cause).__name__
            if isinstance(cause, ClientError):
                code = cause.response["Error"]["Code"]
            if code in MISSING:
                raise FileNotFoundError(str(self)) from None
            if code in CONDITION_FAILED:
                raise FileExistsError(str(self)) from None
            cure = CURES.get(code, "Check the connection and AWS_ENDPOINT_URL, then run it again.")
            raise StorageError(f"S3 failed on {self} ({code}). {cure}") from None


class _Stream(io.RawIOBase):
    """smart_open's reader, which resumes a broken download, with our errors."""

    def __init__(self, path: S3Path) -> None:
        from smart_open.s3 import Reader

        self.path = path
        with path.explained():
            self.reader = Reader(path.bucket, path.key, client=client())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readall(self) -> bytes:
        with self.path.explained():
            return self.reader.read()

    def readinto(self, buffer: Any) -> int:
        with self.path.explained():
            return self.reader.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self.path.explained():
            return self.reader.seek(offset, whence)

    def tell(self) -> int:
        return self.reader.tell()


def arrow_filesystem(path: S3Path) -> Any:
    """The same store, for Ray's checkpoints. Arrow's client follows no redirect to a region."""
    from pyarrow.fs import S3FileSystem

    settings = client().meta
    with path.explained():
        region = client().head_bucket(Bucket=path.bucket).get("BucketRegion")
    region = region or settings.region_name.replace("aws-global", "us-east-1")
    usual = re.fullmatch(r"https://s3(\.[a-z\d-]+)?\.amazonaws\.com", settings.endpoint_url)
    return S3FileSystem(region=region, endpoint_override=None if usual else settings.endpoint_url)
