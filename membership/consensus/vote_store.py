"""Each node's lock and votes on its host. Together they prove a death, and how the node voted.

The votes go to each of two files in turn, in place, so that one of them is always whole and a full
disk does not stop a vote: the files take their room in advance.
"""

import os
import struct
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from ...transport.host.folders import private_folder, write_at
from ...transport.host.locks import hold_for_life, is_released
from ..messages import Votes

_HEADER = struct.Struct("<QIQ")  # a revision, the length, and a digest of the body and revision
_COPIES = "votes0", "votes1"
_LEAST_ROOM_BYTES = 128 << 10


class VoteStore:
    def __init__(self, folder: Path, me: int, host: str) -> None:
        self.trouble: OSError | None = None  # why the next votes may not be saved
        self._longest = 0  # of the encoded votes
        self._folder, self._me, self._host = private_folder(folder), me, host
        self._durable = self._is_listed_on_disk = False
        self._revision = self._room_bytes = 0
        self._latest = b""
        # Kept open, so that running out of descriptors cannot stop a vote either.
        self._files = [os.open(self._path(me, c), os.O_CREAT | os.O_WRONLY, 0o600) for c in _COPIES]
        self.save(Votes())
        if self.trouble is not None:
            self.erase(me)
            raise self.trouble
        hold_for_life(self._path(me, "lock"))

    def _path(self, node: int, kind: str) -> Path:
        return self._folder / f"{node}.{kind}"

    def save(self, votes: Votes) -> bool:
        # A power cut takes all of a host's nodes, so the disk matters only once other hosts do.
        members = [m for view in (votes.view, votes.accepted) if view for m in view.members]
        self._durable = self._durable or any(member.host != self._host for member in members)
        self._latest = msgspec.msgpack.encode(votes)
        return self.save_again()

    def save_again(self) -> bool:
        revision = self._revision + 1
        try:
            self._write(revision)
            self._revision = revision
            self._make_room()
            self.trouble = None
        except OSError as error:
            self.trouble = error
        return self._revision == revision

    def _write(self, revision: int) -> None:
        file, body = self._files[revision % 2], self._latest
        write_at(
            file, _HEADER.pack(revision, len(body), xxh3_64_intdigest(body, revision)) + body, 0
        )
        if self._durable:
            os.fsync(file)
        if self._durable and not self._is_listed_on_disk:
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
            self._is_listed_on_disk = True

    def _make_room(self) -> None:
        # The next votes may hold two views where these hold one, and views grow.
        # By the longest so far, or the trouble would come and go with each ballot.
        self._longest = max(self._longest, len(self._latest))
        if 3 * self._longest < self._room_bytes:
            return
        wanted = max(_LEAST_ROOM_BYTES, 6 * self._longest)
        for file in self._files:
            size = os.fstat(file).st_size
            write_at(file, bytes(max(0, wanted - size)), size)
        self._room_bytes = wanted

    def _read(self, node: int) -> Votes | None:
        whole: dict[int, bytes] = {}
        try:
            for content in [self._path(node, copy).read_bytes() for copy in _COPIES]:
                # A power cut may leave the copy that was never synced empty.
                revision, length, digest = _HEADER.unpack_from(content.ljust(_HEADER.size))
                body = content[_HEADER.size : _HEADER.size + length]
                if xxh3_64_intdigest(body, revision) == digest:
                    whole[revision] = body
            return msgspec.msgpack.decode(whole[max(whole)], type=Votes) if whole else None
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def final_votes(self, node: int) -> Votes | None:
        """Of a node of this host that is dead. None proves nothing."""
        return self._read(node) if is_released(self._path(node, "lock")) else None

    def all_nodes(self) -> list[int]:
        return [int(path.stem) for path in self._folder.glob("[0-9]*.lock")]

    def all_dead(self) -> dict[int, Votes]:
        return {node: votes for node in self.all_nodes() if (votes := self.final_votes(node))}

    def is_alive(self, node: int) -> bool:
        lock = self._path(node, "lock")
        return lock.exists() and not is_released(lock)

    def is_starting(self, node: int) -> bool:
        """Alive, and yet to be in any view."""
        return self.is_alive(node) and self._read(node) == Votes()

    def erase(self, node: int) -> None:
        for kind in ("lock", *_COPIES):
            self._path(node, kind).unlink(missing_ok=True)
