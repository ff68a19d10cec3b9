"""A file that can be read more than once, and that is the same each time."""

import contextlib
import copy
import os
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from xxhash import xxh3_64_intdigest

from ...transport.errors import InputError
from .checksums import checksums_of
from .split import Origin, Whereabouts

_END_BYTES = 4096

Digest = tuple[int, int, int]  # an offset, a length, and the digest of those bytes


class Copy(NamedTuple):
    """A stretch of a nameless file, which goes with its last source or with this process."""

    file: IO[bytes]
    start: int
    size: int


class Source:
    def __init__(self, label: str, spool: Copy | None = None) -> None:
        self.label = label  # it holds no secret
        self.path = label if spool is None else ""
        self.identity = os.path.realpath(label) if spool is None else label
        self.origin: Origin = ""
        self.reached = 0  # the offset of the latest read, for a progress bar
        self._spool = spool
        self._seen = self._status()
        self._ends: list[Digest] = []
        self._pieces: set[Digest] = set()
        self._taken: dict[tuple[int, int], bytes] = {}  # checksums, by start and stop
        self._was_touched = False

    @property
    def size(self) -> int:
        return self._spool.size if self._spool else self._seen.st_size

    def _status(self) -> os.stat_result:
        with reading(self.label):
            return os.fstat(self._spool.file.fileno()) if self._spool else os.stat(self.path)

    @property
    def name(self) -> str:
        """The label, without what follows a URL's path."""
        return self.label if self.path else re.split("[?#]", self.label)[0]

    def pinned(self) -> "Source":
        """For one run, which holds to the file as it is now: later lines are left out."""
        run = copy.copy(self)
        run._seen, run._pieces, run._was_touched = self._status(), set(), False
        run._taken = {}
        if self.path:
            starts = {0, max(0, run.size - _END_BYTES)}
            length = min(run.size, _END_BYTES)
            run._ends = [digest_of(at, read_at(self.path, at, length)) for at in starts]
        return run

    def read(self, offset: int, length: int) -> bytes:
        self.reached, length = offset, max(0, min(length, self.size - offset))
        if self._spool is not None:
            return os.pread(self._spool.file.fileno(), length, self._spool.start + offset)
        data = read_at(self.path, offset, length)
        self.note_read([digest_of(offset, data)])
        return data

    def checksums(self, start: int, stop: int) -> bytes:
        """From any thread."""
        self._taken[start, stop] = checksums = self._checksums_now(start, stop)
        self.note_read([])
        return checksums

    def _checksums_now(self, start: int, stop: int) -> bytes:
        if (spool := self._spool) is not None:
            return checksums_of(spool.file.fileno(), spool.start + start, spool.start + stop)
        with reading(self.label), open(self.path, "rb", buffering=0) as file:
            return checksums_of(file.fileno(), start, stop)

    def whereabouts(self) -> Whereabouts:
        path, start = self.identity, 0
        if self._spool is not None:
            path, start = f"/proc/{os.getpid()}/fd/{self._spool.file.fileno()}", self._spool.start
        seen, changed_ns = self._seen, self._status().st_ctime_ns
        return Whereabouts(os.fsencode(path), seen.st_dev, seen.st_ino, changed_ns, start)

    def note_read(self, pieces: list[Digest]) -> None:
        """Just after they were read, here or by a worker."""
        self._pieces.update(pieces)
        now, seen = self._status(), self._seen
        is_rewritten = now.st_size <= seen.st_size and now.st_mtime_ns != seen.st_mtime_ns
        if is_rewritten or now.st_size < seen.st_size or now.st_ino != seen.st_ino:
            raise changed(self.label)
        if (now.st_size, now.st_ctime_ns) != (seen.st_size, seen.st_ctime_ns):
            self._was_touched = True
            self._compare(self._ends)

    def check_unchanged(self) -> None:
        """After the last read. Only the bytes can tell a file that grew from one written anew."""
        if self._was_touched:
            self._compare(sorted({*self._pieces, *self._ends}))
            if any(self._checksums_now(*span) != taken for span, taken in self._taken.items()):
                raise changed(self.label)

    def _compare(self, pieces: list[Digest]) -> None:
        for offset, length, digest in pieces:
            if xxh3_64_intdigest(read_at(self.path, offset, length)) != digest:
                raise changed(self.label)

    @contextlib.contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """For a library that seeks. Only one at a time, and only of a source found alone."""
        with reading(self.label):
            file = open(os.dup(self._spool.file.fileno()) if self._spool else self.path, "rb")  # noqa: SIM115
        with file:
            file.seek(0)
            yield file


@contextlib.contextmanager
def reading(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from None


def changed(label: str) -> InputError:
    return InputError(f"{label} changed while it was being read")


def digest_of(offset: int, data: bytes) -> Digest:
    return offset, len(data), xxh3_64_intdigest(data)


def read_at(path: str, offset: int, length: int) -> bytes:
    with reading(path), open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, offset)


def open_if_same(where: Whereabouts) -> IO[bytes] | None:
    """None unless this process can open that very file."""

    def is_same(status: os.stat_result) -> bool:
        found = status.st_dev, status.st_ino, status.st_ctime_ns
        return found == (where.device, where.inode, where.changed_ns)

    with contextlib.suppress(OSError):
        if is_same(os.stat(where.path)):  # before it is opened, as a pipe would wait for ever
            file = open(where.path, "rb", buffering=0)  # noqa: SIM115
            if is_same(os.fstat(file.fileno())):
                return file
            file.close()
    return None


class SharedFile:
    """Read by a worker itself, which tells the caller what it found."""

    def __init__(self, path: bytes) -> None:
        self.pieces: list[Digest] = []
        self._path = os.fsdecode(path)

    def read(self, offset: int, length: int) -> bytes:
        data = read_at(self._path, offset, length)
        self.pieces.append(digest_of(offset, data))
        return data
