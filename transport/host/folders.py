"""Folders and files that only this user may open."""

import contextlib
import errno
import fcntl
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..errors import ConfigError

HAS_MEMORY_FILES = hasattr(os, "memfd_create")  # conda builds Python for Linux without


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.lstat()
    except OSError as error:
        raise ConfigError(f"cannot use the folder {path}: {error.strerror}") from error
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise ConfigError(f"{path} must be a folder that belongs to you, and no link")
    if status.st_mode & 0o077:
        raise ConfigError(f"other users may enter {path}; run: chmod 700 {path}")
    return path


def user_scratch(parent: str | None = None) -> Path:
    return private_folder(Path(parent or tempfile.gettempdir()) / f"gridnode-{os.geteuid()}")


@contextlib.contextmanager
def memory_file(content: bytes) -> Iterator[tuple[int, str]]:
    """A descriptor and a path. If it can, it takes no room on any disk, which may be full."""
    if HAS_MEMORY_FILES:
        with open(os.memfd_create("gridnode"), "wb") as file:
            write_at(file.fileno(), content, 0)
            yield file.fileno(), f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(dir=user_scratch()) as file:
            write_at(file.fileno(), content, 0)
            yield file.fileno(), file.name


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def sync(descriptor: int) -> None:
    """Down to the medium, which on macOS takes more than `fsync`."""
    try:
        if sys.platform == "darwin":
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fdatasync(descriptor)
    except OSError as error:
        # Whatever the cause, even a full disk: what was written may be lost, although another try
        # would report success.
        raise OSError(errno.EIO, f"a sync failed: {error.strerror}") from error


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def short_path(path: bytes) -> Iterator[bytes]:
    """Another name for it, where the system has one: that of a socket may have only 100 bytes."""
    if sys.platform != "linux":
        yield path
        return
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield b"/proc/self/fd/%d/%s" % (descriptor, name)
    finally:
        os.close(descriptor)
