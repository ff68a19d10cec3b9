"""Each node's lock and record on its host. Together they prove a death, and how the node voted."""

import os
from pathlib import Path

import msgspec

from ..transport.folders import private_folder
from ..transport.locks import hold_for_life, is_released
from .messages import Record


class HostRecords:
    def __init__(self, folder: Path, me: int, host: str) -> None:
        self._folder, self._me, self._host = private_folder(folder), me, host
        self._durable = False
        self.save(Record())
        hold_for_life(self._path(me, "lock"))

    def _path(self, node: int, kind: str) -> Path:
        return self._folder / f"{node}.{kind}"

    def save(self, record: Record) -> None:
        # A power cut takes all of a host's nodes, so the disk matters only once other hosts do.
        members = [m for view in (record.view, record.accepted) if view for m in view.members]
        self._durable = self._durable or any(member.host != self._host for member in members)
        draft = self._path(self._me, "draft")
        with draft.open("wb") as file:
            file.write(msgspec.msgpack.encode(record))
            if self._durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(self._path(self._me, "record"))
        if self._durable:
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def last_word(self, node: int) -> Record | None:
        """The record of a node of this host that is dead. None proves nothing."""
        if not is_released(self._path(node, "lock")):
            return None
        try:
            return msgspec.msgpack.decode(self._path(node, "record").read_bytes(), type=Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def all_nodes(self) -> list[int]:
        return [int(path.stem) for path in self._folder.glob("[0-9]*.lock")]

    def all_dead(self) -> dict[int, Record]:
        return {node: record for node in self.all_nodes() if (record := self.last_word(node))}

    def is_alive(self, node: int) -> bool:
        lock = self._path(node, "lock")
        return lock.exists() and not is_released(lock)

    def erase(self, node: int) -> None:
        for kind in ("lock", "record", "draft"):
            self._path(node, kind).unlink(missing_ok=True)
