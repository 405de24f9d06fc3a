"""Articles as PubMed Central ships them, in batches that have the same names in every run."""

import hashlib
import tarfile
from collections.abc import Iterator
from itertools import count, islice

import pyarrow as pa
from isal import igzip

from clinray.acronyms.jats import LARGEST_ARTICLE
from clinray.records.sources import Files, files_at
from clinray.records.tables import UNPACKING_FAILED
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, locate

ARCHIVES = (".tar.gz", ".tgz")
ARTICLES = (".xml", ".nxml")
ARTICLES_A_BATCH = 200
BYTES_A_BATCH = 16_000_000

MOST_MEMBERS = 5_000_000  # PubMed Central's largest have under a million
LONGEST_HEADER = 1_000_000

Member = tuple[str, bytes]


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile reads a long name or an extended header whole, whatever size it claims."""
        if not self.isreg() and self.size > LONGEST_HEADER:
            raise tarfile.ReadError
        return super()._proc_member(archive)  # type: ignore[misc]


def article_files(corpus: Location) -> Files:
    """Archives and single articles. A source of notes has none."""
    files = files_at(corpus)
    return {p: found for p, found in files.items() if p.name.lower().endswith(ARCHIVES + ARTICLES)}


def shipments(files: Files) -> list[pa.Table]:
    """Each archive, and the single articles in groups, under a name that changes if they do."""
    groups = [[path] for path in files if path.name.lower().endswith(ARCHIVES)]
    singles = (path for path in files if path.name.lower().endswith(ARTICLES))
    while group := list(islice(singles, ARTICLES_A_BATCH)):
        groups.append(group)
    stamps = (repr([(str(path), files[path].stamp) for path in group]) for group in groups)
    return [
        pa.table({"name": [_digest(stamp)], "files": [list(map(str, group))]})
        for stamp, group in zip(stamps, groups, strict=True)
    ]


def batches(done: frozenset[str], shipment: pa.Table) -> Iterator[pa.Table]:
    """One row a batch, so that Ray cannot cut one. Those that are `done` come without articles."""
    for row in shipment.to_pylist():
        members = (member for file in row["files"] for member in _members(locate(file)))
        for number in count():
            batch, size, name = [], 0, f"{row['name']}-{number}.parquet"
            for member in members:
                batch.append(member)
                size += len(member[1])
                if size > BYTES_A_BATCH or len(batch) == ARTICLES_A_BATCH:
                    break
            if number and not batch:
                break
            batch = [] if name in done else batch
            files = pa.array([[file for file, _ in batch]], pa.list_(pa.string()))
            contents = pa.array([[xml for _, xml in batch]], pa.large_list(pa.large_binary()))
            yield pa.table({"name": [name], "files": files, "contents": contents})


def _members(file: Location) -> Iterator[Member]:
    """One byte past the limit is read, which shows that an article is too large."""
    with file.open("rb") as stream:
        if file.name.lower().endswith(ARTICLES):
            yield str(file), stream.read(LARGEST_ARTICLE + 1)
            return
        try:
            unpacked = igzip.IGzipFile(fileobj=stream)
            with tarfile.open(fileobj=unpacked, mode="r:", tarinfo=_Header) as archive:
                for number, member in enumerate(iter(archive.next, None)):
                    if number == MOST_MEMBERS:
                        raise UserError(f"{file} has over {MOST_MEMBERS:,} members. Split it.")
                    archive.members.clear()  # type: ignore[attr-defined]  # it keeps every header
                    hidden = member.name.rpartition("/")[2].startswith(".")
                    if member.isfile() and member.name.lower().endswith(ARTICLES) and not hidden:
                        content = archive.extractfile(member)
                        assert content is not None
                        name = f"{file}/{member.name}".encode(errors="replace").decode()
                        yield name, content.read(min(member.size, LARGEST_ARTICLE + 1))
            # tarfile takes a damaged header for the end. What is left must be padding.
            while rest := unpacked.read(2**20):
                if rest.strip(b"\0"):
                    raise tarfile.ReadError
        except (EOFError, OSError, UNPACKING_FAILED, tarfile.TarError):
            raise UserError(
                f"{file} is truncated or damaged. Download it again; other work is kept."
            ) from None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
