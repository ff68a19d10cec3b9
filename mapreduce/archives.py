"""Zip and tar archives, of which only plain files and folders within the archive are accepted."""

import contextlib
import functools
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ..transport.errors import InputError

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 16 << 30


class _Member(NamedTuple):
    name: str
    size: int
    mode: int  # with the bits that tell its kind
    open: Callable[[], IO[bytes] | None]


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        mode = info.external_attr >> 16
        kind = stat.S_IFDIR if info.is_dir() else stat.S_IFMT(mode) or stat.S_IFREG
        opener = functools.partial(archive.open, info)
        yield _Member(info.filename, info.file_size, kind | stat.S_IMODE(mode), opener)


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for info in archive:
        kind = stat.S_IFDIR if info.isdir() else stat.S_IFREG if info.isfile() else stat.S_IFLNK
        opener = functools.partial(archive.extractfile, info)
        yield _Member(info.name, info.size, kind | stat.S_IMODE(info.mode), opener)


@contextlib.contextmanager
def _members(path: Path, label: str) -> Iterator[Iterator[_Member]]:
    try:
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                yield _checked(_tar_members(tar), label)
        else:
            with zipfile.ZipFile(path) as archive:
                yield _checked(_zip_members(archive), label)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{label} is no sound zip or tar archive: {error}") from error


def _checked(members: Iterator[_Member], label: str) -> Iterator[_Member]:
    size = 0
    for count, member in enumerate(members, 1):
        name, size = PurePosixPath(member.name), size + member.size
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{label}: {member.name!r} would be unpacked outside its folder")
        if not (stat.S_ISREG(member.mode) or stat.S_ISDIR(member.mode)):
            raise InputError(f"{label}: {member.name!r} is a link or a device, not a plain file")
        if count > MAX_MEMBERS or size > MAX_UNPACKED_BYTES:
            raise InputError(f"{label} holds more than {MAX_MEMBERS:,} files or 16 GiB")
        yield member


def check_archive(path: Path, label: str) -> None:
    with _members(path, label) as members:
        for _ in members:
            pass


def unpack(path: Path, folder: Path, label: str) -> int:
    """Returns the bytes written. The files are read-only."""
    size = 0
    folder.mkdir()
    with _members(path, label) as members:
        for member in members:
            target = folder / member.name
            if stat.S_ISDIR(member.mode):
                target.mkdir(parents=True, exist_ok=True)
            elif source := member.open():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                with source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                target.chmod(0o500 if member.mode & 0o100 else 0o400)
                size += member.size
    return size
