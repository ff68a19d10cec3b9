"""Authenticated datagrams: a fixed header, a body, and an HMAC of both."""

import enum
import hmac
import socket
import struct
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from .hello import VERSION, Address, Version

MAX_DATAGRAM_BYTES = 1400
_MAGIC = b"GRDN"
_HEADER = struct.Struct("<4sHBBQBQQ4sH")
_TAG_BYTES = 16
MAX_BODY_BYTES = MAX_DATAGRAM_BYTES - _HEADER.size - _TAG_BYTES


class Role(enum.IntEnum):
    CLIENT = 0  # asks the nodes to show themselves
    JOINER = 1
    MEMBER = 2


class Datagram(NamedTuple):
    authentic: bool  # if not, the header is hearsay, fit for a log line only, and there is no body
    version: Version
    role: int
    sender: int
    counter: int
    address: Address
    body: bytes
    is_of_this_cluster: bool


class Sealer:
    def __init__(self, key: bytes, cluster: str, sender: int, address: Address) -> None:
        self._key = key
        self._cluster = xxh3_64_intdigest(cluster.encode())
        self._sender = sender
        self._address = socket.inet_aton(address[0]), address[1]
        self.sent = 0

    def seal(self, role: Role, body: bytes) -> bytes:
        self.sent += 1
        fields = *VERSION, self._cluster, role, self._sender, self.sent, *self._address
        content = _HEADER.pack(_MAGIC, *fields) + body
        return content + self._tag(content)

    def open(self, data: bytes, any_cluster: bool = False) -> Datagram | None:
        """None for junk, and for the datagrams of other clusters."""
        if not _HEADER.size + _TAG_BYTES <= len(data) <= MAX_DATAGRAM_BYTES:
            return None
        magic, *version, cluster, role, sender, counter, host, port = _HEADER.unpack_from(data)
        if magic != _MAGIC or not (any_cluster or cluster == self._cluster):
            return None
        content = data[:-_TAG_BYTES]
        authentic = hmac.compare_digest(self._tag(content), data[-_TAG_BYTES:])
        body = content[_HEADER.size :] if authentic else b""
        address = socket.inet_ntoa(host), port
        return Datagram(
            authentic,
            Version(*version),
            role,
            sender,
            counter,
            address,
            body,
            cluster == self._cluster,
        )

    def _tag(self, content: bytes) -> bytes:
        return hmac.digest(self._key, content, "sha256")[:_TAG_BYTES]


class ReplayWindow:
    """Admits each counter once. It starts from the count that the sender gave over TLS."""

    _WIDTH = 64
    _ALL = (1 << _WIDTH) - 1

    def __init__(self, sent: int) -> None:
        self._highest = sent
        self._seen = self._ALL

    def admit(self, counter: int) -> bool:
        age = self._highest - counter
        if age < 0:
            self._seen = (self._seen << min(-age, self._WIDTH) | 1) & self._ALL
            self._highest = counter
            return True
        if age >= self._WIDTH or self._seen >> age & 1:
            return False
        self._seen |= 1 << age
        return True
