"""A nameless file of one process, which the user's other processes on a Linux host can open."""

import errno
import os
from typing import IO

from msgspec import Struct

from .folders import write_at

TOKEN_BYTES = 16


class SharedFile(Struct, frozen=True, array_like=True):
    pid: int
    descriptor: int
    token: bytes  # it begins with these, as both numbers may come to mean another file

    @classmethod
    def of(cls, file: IO[bytes]) -> "SharedFile":
        token = os.urandom(TOKEN_BYTES)
        write_at(file.fileno(), token, 0)
        return cls(os.getpid(), file.fileno(), token)

    def open(self) -> IO[bytes]:
        """An `OSError` if it has been closed, or is out of this process's reach."""
        path = f"/proc/{self.pid}/fd/{self.descriptor}"
        file = open(os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY), "r+b", buffering=0)  # noqa: SIM115
        try:
            if os.pread(file.fileno(), TOKEN_BYTES, 0) != self.token:
                raise OSError(errno.ENOENT, "the file has been closed")
        except OSError:
            file.close()
            raise
        return file

    def is_within_reach(self) -> bool:
        try:
            self.open().close()
        except OSError:
            return False
        return True
