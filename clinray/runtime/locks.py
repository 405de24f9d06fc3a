"""One run at a time: a lock on a disk, or a lease on S3."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from threading import Event, Lock, Thread

from filelock import FileLock, Timeout

from clinray.runtime.errors import UserError
from clinray.runtime.files import Location
from clinray.runtime.progress import log
from clinray.runtime.s3 import S3Path

LEASE_SECONDS = 30
RENEW_SECONDS = 3
FREE = b"free"


class Held(UserError):
    """Another run has the lock."""


@contextmanager
def exclusive(file: Location, refusal: str, wait: bool = True) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the lock has been lost. Call it before publishing.

    The operating system frees a disk's lock the moment its process dies. On S3, a dead run's lease
    is waited out, if `wait` says so.
    """
    if isinstance(file, S3Path):
        with Lease(file).held(refusal, wait) as lease:
            yield lease.renew
        return
    lock = FileLock(file, timeout=float(wait))
    try:
        lock.acquire()
    except Timeout:
        raise Held(refusal) from None
    try:
        yield lambda: None
    finally:
        lock.release()


class Lease:
    """An object that its holder rewrites every few seconds, each time on condition that nobody
    else has. Its age is read off the server's clock, so the nodes' clocks do not matter."""

    def __init__(self, file: S3Path) -> None:
        self.file, self.holder = file, uuid.uuid4().hex.encode()
        self.etag: str | None = None
        self.writing = Lock()

    @contextmanager
    def held(self, refusal: str, wait: bool) -> Iterator["Lease"]:
        self._acquire(refusal, wait)
        ended = Event()

        def keep() -> None:
            while not ended.wait(RENEW_SECONDS):
                with suppress(UserError):  # the next publication will meet the same fault
                    self.renew()

        keeper = Thread(target=keep, daemon=True)
        keeper.start()
        try:
            yield self
        finally:
            ended.set()
            keeper.join()
            with suppress(UserError):
                self._write(FREE)

    def renew(self) -> None:
        if not self._write(self.holder):
            raise UserError(
                f"This run was out of touch for over {LEASE_SECONDS} s, and another has taken over "
                f"{self.file.parent}. It stops here, and the other does the rest."
            )

    def _acquire(self, refusal: str, wait: bool) -> None:
        watched = None
        while not self._write(self.holder):
            holder, etag, age = self._read()
            if holder == FREE or age > LEASE_SECONDS:
                self.etag = etag
            elif not wait or watched not in (None, etag):
                raise Held(refusal)
            else:
                if not watched:
                    log.info("Checking whether the last run to hold %s still lives.", self.file)
                watched = etag
                time.sleep(1)
        with suppress(FileExistsError):
            self.file.put_if(FREE, None)
            raise UserError(
                f"The S3 server of {self.file} ignores conditional writes, so two runs could both "
                "write. Upgrade it, or use a mounted folder."
            )

    def _write(self, holder: bytes) -> bool:
        with self.writing:
            try:
                # An ETag is a hash of the content, so each write needs content of its own.
                self.etag = self.file.put_if(holder + b" " + uuid.uuid4().hex.encode(), self.etag)
                return True
            except (FileExistsError, FileNotFoundError):
                # A write can arrive though its answer does not.
                found, etag, _ = self._read()
                if found == self.holder:
                    self.etag = etag
                return found == self.holder

    def _read(self) -> tuple[bytes, str | None, float]:
        """The holder, the ETag, and the seconds since the last write."""
        try:
            answer = self.file.request("get_object")
        except FileNotFoundError:
            return FREE, None, 0
        now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
        with self.file.explained():
            holder = answer["Body"].read().partition(b" ")[0]
        return holder, answer["ETag"], (now - answer["LastModified"]).total_seconds()
