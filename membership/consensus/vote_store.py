"""Each node's lock and votes on its host. Together they prove a death, and how the node voted."""

import contextlib
import os
from pathlib import Path

import msgspec

from ...transport.host.folders import private_folder
from ...transport.host.locks import hold_for_life, is_released
from ...transport.host.twin_file import TwinFile, read_twins
from ..messages import Votes

_COPIES = "votes0", "votes1"


class FolderNote(msgspec.Struct, frozen=True):
    """Where a node with persistence has its data."""

    path: bytes
    stamp: int  # which a copy of the folder does not share
    start: int  # counts the nodes that have run in it
    nodes: tuple[int, ...]  # those that a view may list, but for any that ran in its original


def _read_note(path: Path) -> FolderNote | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=FolderNote)
    return None


def erase_votes(folder: Path, cluster_folder: Path) -> None:
    """Of all nodes but those that have their data somewhere else."""
    for lock in folder.glob("[0-9]*.lock"):
        note = _read_note(lock.with_suffix(".folder"))
        if (
            note is None
            or Path(os.fsdecode(note.path)).parent.resolve() == cluster_folder.resolve()
        ):
            for path in folder.glob(f"{lock.stem}.*"):
                path.unlink(missing_ok=True)


class VoteStore:
    def __init__(self, folder: Path, me: int, host: str, note: FolderNote | None = None) -> None:
        self._folder, self._host = private_folder(folder), host
        self._durable, self._latest = note is not None, b""
        self._file = TwinFile(self._paths(me))
        try:
            self.save(Votes())
            if self.trouble is not None:
                raise self.trouble
            if note is not None:
                self._path(me, "folder").write_bytes(msgspec.msgpack.encode(note))
        except OSError:
            self.erase(me)
            raise
        hold_for_life(self._path(me, "lock"))

    @property
    def trouble(self) -> OSError | None:
        """Why the next votes may not be saved."""
        return self._file.trouble

    def _path(self, node: int, kind: str) -> Path:
        return self._folder / f"{node}.{kind}"

    def _paths(self, node: int) -> list[Path]:
        return [self._path(node, copy) for copy in _COPIES]

    def save(self, votes: Votes) -> bool:
        # A power cut takes all of a host's nodes, so the disk matters only once other hosts do.
        members = [m for view in (votes.view, votes.accepted) if view for m in view.members]
        self._durable = self._durable or any(member.host != self._host for member in members)
        self._latest = msgspec.msgpack.encode(votes)
        return self.save_again()

    def save_again(self) -> bool:
        return self._file.save(self._latest, self._durable)

    def _read(self, node: int) -> Votes | None:
        try:
            return msgspec.msgpack.decode(read_twins(self._paths(node)), type=Votes)
        except msgspec.DecodeError:
            return None

    def final_votes(self, node: int) -> Votes | None:
        """Of a node of this host that is dead. None proves nothing."""
        return self._read(node) if is_released(self._path(node, "lock")) else None

    def notes(self) -> dict[int, FolderNote]:
        notes = {node: _read_note(self._path(node, "folder")) for node in self.all_nodes()}
        return {node: note for node, note in notes.items() if note}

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
        for kind in ("lock", "folder", *_COPIES):
            self._path(node, kind).unlink(missing_ok=True)
