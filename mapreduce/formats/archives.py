"""Zip and tar archives, of which only plain files and folders within the archive are accepted."""

import contextlib
import errno
import functools
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, cast

from ...transport.errors import InputError
from .split import Split
from .streams import compression_of, open_split

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 16 << 30
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)


class _Member(NamedTuple):
    name: str
    size: int
    mode: int  # with the bits that tell its kind
    open: Callable[[], IO[bytes] | None]


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        mode = info.external_attr >> 16
        kind = stat.S_IFDIR if info.is_dir() else stat.S_IFMT(mode) or stat.S_IFREG
        # No checksum covers the list of files, where one wrong length would hide the rest.
        if b"PK\1\2" in info.comment + info.extra or (kind == stat.S_IFDIR and info.file_size):
            raise zipfile.BadZipFile(f"its entry for {info.filename!r} is damaged")
        opener = functools.partial(archive.open, info)
        yield _Member(info.filename, info.file_size, kind | stat.S_IMODE(mode), opener)


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for info in archive:
        kind = stat.S_IFDIR if info.isdir() else stat.S_IFREG if info.isfile() else stat.S_IFLNK
        opener = functools.partial(archive.extractfile, info)
        yield _Member(info.name, info.size, kind | stat.S_IMODE(info.mode), opener)


class _StrictHeader(tarfile.TarInfo):
    """tarfile would take a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tarfile_: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        try:
            return super().fromtarfile(tarfile_)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def _unpacked(file: IO[bytes], label: str) -> IO[bytes]:
    def fetch(offset: int, length: int) -> bytes:
        return os.pread(file.fileno(), length, offset)

    size, (compression, _) = os.fstat(file.fileno()).st_size, compression_of("", fetch(0, 16))
    return open_split(Split(os.fsencode(label), b"", 0, size, "whole", "", compression), fetch)


def _is_tar(file: IO[bytes], label: str) -> bool:
    try:
        tarfile.TarInfo.frombuf(_unpacked(file, label).read(tarfile.BLOCKSIZE), "utf-8", "replace")
    except tarfile.HeaderError:
        return not zipfile.is_zipfile(file)  # for tarfile to say what is wrong
    return True


@contextlib.contextmanager
def _members(file: IO[bytes], label: str) -> Iterator[Iterator[_Member]]:
    try:
        if _is_tar(file, label):
            stream = _unpacked(file, label)
            with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader) as tar:
                yield _checked(_tar_members(tar), label)
                # Read to the end, where the checksum is. A zeroed header looks like the last.
                while rest := cast(Any, tar.fileobj).read(1 << 20):
                    if rest.strip(b"\0"):
                        raise tarfile.ReadError("zeros stand where a header should; more follows")
        else:
            with zipfile.ZipFile(file) as archive:
                yield _checked(_zip_members(archive), label)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # of the disk, and not of the archive
        raise InputError(f"{label} is no sound zip or tar archive: {error}") from error


def _read_through(stream: IO[bytes]) -> None:
    while stream.read(1 << 20):
        pass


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


def check_archive(file: IO[bytes], label: str) -> None:
    with _members(file, label) as members:
        for member in members:
            if content := member.open():
                _read_through(content)


def unpack(file: IO[bytes], folder: Path, label: str) -> int:
    """Returns the bytes written. The files are read-only."""
    size = 0
    folder.mkdir()
    with _members(file, label) as members:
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
