"""File locks that a process holds for its whole life, so that their release proves its death."""

import contextlib
import fcntl
import os
from pathlib import Path
from typing import IO


def hold_for_life(path: Path) -> None:
    # Locked under another name first: nobody may ever see the file unlocked while we live.
    draft = path.with_name(f".{path.name}.new")
    descriptor = os.open(draft, os.O_CREAT | os.O_RDWR, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    draft.rename(path)


def keep_from_cleaners(folder: Path) -> None:
    """For as long as this process lives. systemd-tmpfiles passes over a folder that is locked."""
    with contextlib.suppress(OSError):  # the filesystem has no locks
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def lock(path: Path, wait: bool) -> IO[bytes]:
    """Until the file is closed. A `BlockingIOError` if another holds it, unless it waits."""
    file = open(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "rb")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        raise
    return file


def is_released(path: Path) -> bool:
    """True only if the file is there and its holder is gone."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, BlockingIOError):
        return False
    return True
