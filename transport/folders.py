"""Folders that only this user may enter."""

import os
import stat
import tempfile
from pathlib import Path

from .errors import ConfigError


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
