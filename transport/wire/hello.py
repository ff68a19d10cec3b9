"""Who a peer is, and the first exchange on every link."""

import sys
from typing import NamedTuple

from msgspec import Struct

from ..errors import RefusedError
from .frames import Message

Address = tuple[str, int]


class Version(NamedTuple):
    protocol: int
    python_major: int
    python_minor: int

    @property
    def python(self) -> str:
        return f"{self.python_major}.{self.python_minor}"

    def __str__(self) -> str:
        return f"protocol {self.protocol} on Python {self.python}"


VERSION = Version(3, *sys.version_info[:2])


class LocalSocket(Struct, array_like=True):
    path: bytes
    token: bytes


class Hello(Message):
    """Later protocols may add fields at the end only, so that any two can name each other."""

    version: Version
    cluster: str
    node: int = 0  # zero for a client
    name: str = ""
    address: Address = ("", 0)
    datagrams_sent: int = 0
    peers: tuple[Address, ...] = ()
    failure_timeout_s: float = 0
    has_quorum: bool = False
    lineage: int = 0  # of the node's data; zero while it is in no cluster
    local: LocalSocket | None = None  # in case the other end is on the node's host


def version_mismatch(theirs: Version, who: str) -> RefusedError:
    remedy = "install the same release of gridnode"
    if theirs.protocol == VERSION.protocol:
        remedy = "code travels as bytecode, so all nodes need the same Python"
    return RefusedError(f"{who} runs {theirs}, but this process runs {VERSION}; {remedy}")


def check_hello(hello: Hello, cluster: str, who: str, is_between_nodes: bool) -> None:
    """A caller may run another Python, for all but jobs."""
    if hello.version.protocol != VERSION.protocol or (
        is_between_nodes and hello.version != VERSION
    ):
        raise version_mismatch(hello.version, who)
    if hello.cluster != cluster:
        raise RefusedError(f"{who} belongs to the cluster {hello.cluster!r}, not {cluster!r}")


def show_address(address: Address) -> str:
    return f"{address[0]}:{address[1]}"
