"""A node that runs as a child of this process, and leaves when this process is gone."""

import os
import signal
import subprocess
import sys

import msgspec

from ...transport.errors import NoClusterError
from ...transport.wire.frames import expect
from ...transport.wire.hello import Address
from ..codec import CODEC
from ..config.model import Config
from ..messages import Started


class ChildNode:
    def __init__(self, config: Config, log_level: int) -> None:
        self._parent = os.getpid()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gridnode.node.daemon", str(self._parent), str(log_level)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # the terminal's signals are for the parent to act on
        )
        assert self.process.stdin is not None
        with self.process.stdin as pipe:
            # With its length, as a fork of the parent may hold the pipe open.
            encoded = msgspec.msgpack.encode(config)
            pipe.write(len(encoded).to_bytes(4) + encoded)

    def wait_until_started(self) -> Address:
        assert self.process.stdout is not None
        with self.process.stdout as pipe:
            report = pipe.read(int.from_bytes(pipe.read(4)))
        if not report:
            raise NoClusterError(f"the node ended as it started, with status {self.process.wait()}")
        return expect(CODEC.decode(report), Started).address

    def ask_to_leave(self) -> None:
        if os.getpid() == self._parent:
            self.process.send_signal(signal.SIGTERM)

    def wait(self) -> int:
        return self.process.wait() if os.getpid() == self._parent else 0

    def stop(self) -> int:
        self.ask_to_leave()
        return self.wait()
