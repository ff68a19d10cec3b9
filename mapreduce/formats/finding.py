"""From what the user typed to sources. Inputs and side files both come this way."""

import functools
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from ...transport.errors import InputError, LimitError
from ...transport.host.folders import user_scratch
from .masking import label_of, shown
from .origins import Origins
from .selection import LocalTree, RemoteTree, has_wildcard, path_of_url, select
from .sources import Copy, Source

MAX_FILES = 100_000
STDIN = "-"


class _Spool:
    """One file for all the copies, as a process may have few files open."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def add(self, label: str, append_to: Callable[[IO[bytes]], object]) -> Source:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=user_scratch())  # noqa: SIM115
            start = self._file.tell()
            append_to(self._file)
            self._file.flush()
        except OSError as error:
            raise InputError(f"cannot copy {shown(label)} to {user_scratch()}: {error}") from None
        return Source(label, Copy(self._file, start, self._file.tell() - start))


def find_sources(
    patterns: Iterable[str | os.PathLike[str]], takes_folders: bool = True
) -> list[Source]:
    sources: dict[str, Source] = {}
    names, spool = [os.fspath(each) for each in patterns], _Spool()
    for index, pattern in enumerate(names):
        try:
            for source in _expand(pattern, takes_folders, spool):
                # Two URLs that differ only in a password have one label.
                if source.identity in sources and is_http(pattern) and names.count(pattern) == 1:
                    source.identity = source.label = f"{source.label}#{index + 1}"
                if sources.setdefault(source.identity, source) is not source:
                    raise InputError(f"{source.label} is named twice, so it would count twice")
                if len(sources) > MAX_FILES:
                    raise LimitError(f"an input may have at most {MAX_FILES:,} files")
        except OSError as error:
            raise InputError(
                f"cannot read {shown(str(error.filename))}: {error.strerror}"
            ) from None
    if not sources:
        raise InputError("no input file is named")
    return list(sources.values())


def is_http(pattern: str) -> bool:
    return pattern.lower().startswith(("http://", "https://"))


def _expand(pattern: str, takes_folders: bool, spool: _Spool) -> Iterator[Source]:
    if pattern == STDIN:
        yield spool.add(STDIN, functools.partial(shutil.copyfileobj, sys.stdin.buffer))
    elif is_http(pattern):  # a `?` there is no wildcard
        from .urls import download

        yield spool.add(label_of(pattern), functools.partial(download, pattern))
    elif path := path_of_url(pattern):
        yield from _local(path, takes_folders, spool)
    elif pattern.lower().startswith("file://"):
        raise InputError(f"{shown(pattern)} names a host; a path on this one is file:///PATH")
    elif re.match(r"[a-z][a-z0-9+]+://", pattern):
        yield from _remote(pattern, takes_folders, spool)
    else:
        yield from _local(os.path.expanduser(pattern), takes_folders, spool)


def _check_found(label: str, pattern: str, paths: list[str], is_unwanted_folder: bool) -> None:
    if is_unwanted_folder:
        raise InputError(f"{shown(label)} is no plain file; send a folder as an archive")
    if not paths:
        is_absent = not has_wildcard(pattern) and not os.path.isdir(label)
        label = shown(label)
        raise InputError(f"there is no file {label}" if is_absent else f"{label} matches no file")


def _local(pattern: str, takes_folders: bool, spool: _Spool) -> Iterator[Source]:
    paths = select(LocalTree(), pattern) if pattern else []
    _check_found(pattern, pattern, paths, not takes_folders and os.path.isdir(pattern))
    origins = Origins(LocalTree(), pattern, lambda path: open(path, "rb"))  # noqa: SIM115
    for path in paths:
        is_named_outright = os.path.normpath(path) == os.path.normpath(pattern)
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and not status.st_size and _hides_its_size(path):
            with open(path, "rb") as file:
                yield spool.add(os.path.abspath(path), functools.partial(shutil.copyfileobj, file))
        elif stat.S_ISREG(status.st_mode):
            source = Source(os.path.abspath(path))
            source.origin = origins.of(source.identity, status.st_size, is_named_outright)
            yield source
        elif is_named_outright:
            with open(path, "rb") as pipe:
                yield spool.add(path, functools.partial(shutil.copyfileobj, pipe))
        else:  # to open it might be to wait for ever
            raise InputError(f"{path} is a pipe, a socket or a device, and no file")


def _hides_its_size(path: str) -> bool:
    """As those in /proc do. A log that has just got its first line has a size by then."""
    with open(path, "rb", buffering=0) as file:
        return bool(file.read(1)) and not os.fstat(file.fileno()).st_size


def _remote(url: str, takes_folders: bool, spool: _Spool) -> list[Source]:
    import fsspec

    from .urls import cannot_read, check_password

    check_password(url)
    sources = []
    try:
        # A file system that is kept from an earlier read would keep its listings too.
        system, pattern = fsspec.core.url_to_fs(url, skip_instance_cache=True)
        tree = RemoteTree(system)
        paths, origins = select(tree, pattern), Origins(tree, pattern, system.open)
        is_folder = not takes_folders and paths != [pattern] and not has_wildcard(pattern)
        _check_found(url, pattern, paths, is_folder and bool(paths))
        for path in paths:
            with system.open(path) as stream:
                label = label_of(system.unstrip_protocol(path))
                source = spool.add(label, functools.partial(shutil.copyfileobj, stream))
                if getattr(stream, "size", None) not in (None, source.size):
                    raise InputError(f"{label} was cut short, or changed while it was being read")
            source.origin = origins.of(path, source.size, path == pattern)
            sources.append(source)
    except Exception as error:  # each of fsspec's back ends has errors of its own
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise cannot_read(url, f"{kind}{error}") from None
    return sources
