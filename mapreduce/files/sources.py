"""From what the user typed to files on this host that can be read more than once."""

import glob
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from ...transport.errors import InputError, LimitError
from ...transport.folders import user_scratch

MAX_FILES = 100_000
STDIN = "-"


class Source:
    def __init__(self, label: str, spool: IO[bytes] | None = None) -> None:
        self.label = label
        self._spool = spool  # nameless, so it goes with this object or this process
        self.path = label if spool is None else ""
        self.identity = os.path.realpath(label) if spool is None else label
        self.reached = 0  # the offset of the latest read, for a progress bar
        self._seen = self._status()

    def _status(self) -> os.stat_result:
        try:
            return os.fstat(self._spool.fileno()) if self._spool else os.stat(self.path)
        except OSError as error:
            raise InputError(f"cannot read {self.label}: {error.strerror}") from None

    def measure(self) -> int:
        """Its size, which a run then holds to: lines that are appended later are left out."""
        self._seen = self._status()
        return self._seen.st_size

    def read(self, offset: int, length: int) -> bytes:
        self.reached = offset
        if self._spool is not None:
            return os.pread(self._spool.fileno(), length, offset)
        now, seen = self._status(), self._seen
        is_rewritten = now.st_size <= seen.st_size and now.st_mtime_ns != seen.st_mtime_ns
        if is_rewritten or now.st_ino != seen.st_ino:
            raise InputError(f"{self.label} changed while it was being read")
        return read_at(self.path, offset, length)


def read_at(path: str, offset: int, length: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, offset)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _spooled(label: str, stream: IO[bytes]) -> Source:
    try:
        spool = tempfile.TemporaryFile(dir=user_scratch())  # noqa: SIM115 (the Source keeps it)
        shutil.copyfileobj(stream, spool, 1 << 20)
        spool.flush()
    except OSError as error:
        raise InputError(f"cannot copy {label} to {user_scratch()}: {error}") from None
    return Source(label, spool)


def _from_url(url: str) -> list[Source]:
    import fsspec

    try:
        if url.startswith(("http://", "https://")):  # a `?` there is no wildcard
            with fsspec.filesystem("http").open(url, block_size=0) as stream:
                return [_spooled(url, stream)]
        system, path = fsspec.core.url_to_fs(url)
        sources = []
        for name in system.expand_path(path, recursive=True):
            if not system.isdir(name) and (name == path or _is_data(name.rpartition("/")[2])):
                with system.open(name) as stream:
                    sources.append(_spooled(system.unstrip_protocol(name), stream))
        return sources
    except InputError:
        raise
    except Exception as error:  # each of fsspec's back ends has errors of its own
        raise InputError(f"cannot read {url}: {type(error).__name__}: {error}") from None


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name != "_SUCCESS"


def _files_in(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        raise InputError(f"{folder} is a link to a folder that holds it")
    for name in sorted(filter(_is_data, os.listdir(folder))):
        path = os.path.join(folder, name)
        if not (stat.S_ISREG(mode := os.stat(path).st_mode) or stat.S_ISDIR(mode)):
            raise InputError(f"{path} is a pipe, a socket or a device, and no file")
        yield from _files_in(path, (*above, real)) if os.path.isdir(path) else [path]


def _local_paths(pattern: str) -> Iterable[str]:
    if os.path.lexists(pattern):
        return _files_in(pattern) if os.path.isdir(pattern) else [pattern]
    if not re.search(r"[*?[]", pattern):
        raise InputError(f"there is no file {pattern}")
    matches = sorted(glob.glob(pattern, recursive=True))
    # A set, as `**` matches a folder and also what is in it.
    return dict.fromkeys(
        p for m in matches if _is_data(os.path.basename(m)) for p in _local_paths(m)
    )


def _expand(pattern: str) -> Iterator[Source]:
    if pattern == STDIN:
        yield _spooled(STDIN, sys.stdin.buffer)
    elif re.match(r"[a-z][a-z0-9+]+://", pattern):
        yield from _from_url(pattern)
    else:
        for path in _local_paths(os.path.expanduser(pattern)):
            if stat.S_ISREG(os.stat(path).st_mode):
                yield Source(os.path.abspath(path))
            else:
                with open(path, "rb") as pipe:
                    yield _spooled(path, pipe)


def find_sources(patterns: Iterable[str | os.PathLike[str]]) -> list[Source]:
    sources: dict[str, Source] = {}
    for pattern in [os.fspath(each) for each in patterns]:
        before = len(sources)
        try:
            for source in _expand(pattern):
                if sources.setdefault(source.identity, source) is not source:
                    raise InputError(f"{source.label} is named twice, so it would count twice")
                if len(sources) > MAX_FILES:
                    raise LimitError(f"an input may have at most {MAX_FILES:,} files")
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        if len(sources) == before:
            raise InputError(f"{pattern} matches no file")
    if not sources:
        raise InputError("no input file is named")
    return list(sources.values())
