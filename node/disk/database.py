"""The logs, the checkpoints and the blocks' extents, in SQLite."""

import contextlib
import errno
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...transport.host.folders import sync_folder
from ..storage.disk import Append, Checkpoint, Place, Step
from .packs import Extent

NAME = "log.sqlite"
_TABLES = {
    "log": "tenure INTEGER, slot INTEGER, position INTEGER, record BLOB",
    "checkpoints": "tenure INTEGER, slot INTEGER, record BLOB, UNIQUE (tenure, slot)",
    "blocks": "id INTEGER PRIMARY KEY, pack INTEGER, offset INTEGER, size INTEGER",
}
_SETTINGS = (
    "auto_vacuum = INCREMENTAL",
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = OFF",  # or all that is deleted is written once more
    "wal_autocheckpoint = 500",
    "journal_size_limit = 2100000",
)
_ROWS_PER_STATEMENT = 200
_MAX_NUMBER = 1 << 24  # of a tenure or a slot; any larger is damage
_FREE_PAGES_KEPT, _PAGES_PER_VACUUM = 64, 256

Statement = tuple[str, Sequence[Any]]
DAMAGE = sqlite3.DatabaseError, UnicodeDecodeError, MemoryError  # as SQLite's may show


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.text_factory = bytes
    return connection


def _create(path: Path) -> sqlite3.Connection:
    path.touch(0o600)
    connection = _connect(path)
    for setting in _SETTINGS:
        connection.execute(f"PRAGMA {setting}")
    for table, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    connection.execute("CREATE INDEX IF NOT EXISTS log_order ON log (tenure, slot, position)")
    return connection


def is_out_of_room(error: BaseException) -> bool:
    codes = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE
    no_room = errno.ENOSPC, errno.EDQUOT
    return getattr(error, "sqlite_errorcode", 0) in codes or getattr(error, "errno", 0) in no_room


def has_log(path: Path) -> bool:
    return path.with_name(f"{path.name}-wal").exists()


def is_sound(path: Path) -> bool:
    try:
        with contextlib.closing(_connect(path)) as connection:
            schema = {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")}
            expected = {f"CREATE TABLE {name} ({each})".encode() for name, each in _TABLES.items()}
            if connection.execute("PRAGMA integrity_check(1)").fetchone() != (b"ok",):
                return False
            return schema >= expected
    except DAMAGE as error:
        if (
            is_out_of_room(error)
            or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CANTOPEN
        ):
            raise
        return False


def rebuild(path: Path) -> None:
    """With what can still be read. The records' own checks find what is missing or wrong."""
    draft = path.with_name(f"{path.name}.new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    with contextlib.closing(_create(draft)) as new, contextlib.closing(_connect(path)) as old:
        new.execute("BEGIN")
        for table in _TABLES:
            for row in _readable_rows(old, table):
                with contextlib.suppress(sqlite3.IntegrityError):
                    new.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        new.execute("COMMIT")
    for suffix in ("-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    draft.replace(path)
    sync_folder(path.parent)


def _readable_rows(connection: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """From either end, up to the damage."""
    seen = set[int]()
    for order in ("ASC", "DESC"):
        with contextlib.suppress(*DAMAGE):
            query = f"SELECT rowid, * FROM {table} NOT INDEXED ORDER BY rowid {order}"
            for rowid, *row in connection.execute(query):
                if rowid not in seen and len(row) == (3 if table == "checkpoints" else 4):
                    seen.add(rowid)
                    yield tuple(row)
            return


def _inserts(head: str, rows: Sequence[Sequence[Any]]) -> Iterator[Statement]:
    """Many rows in each, as this thread must wait for the GIL after each statement."""
    for at in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[at : at + _ROWS_PER_STATEMENT]
        yield f"{head} VALUES {', '.join(['(?, ?, ?, ?)'] * len(some))}", [*itertools.chain(*some)]


def _statements(steps: Iterable[Step]) -> Iterator[Statement]:
    for is_append, run in itertools.groupby(steps, lambda step: type(step) is Append):
        if is_append:
            rows = [(*s.place, s.position, s.record) for s in run if isinstance(s, Append)]
            yield from _inserts("INSERT INTO log", rows)
            continue
        for step in run:
            if isinstance(step, Checkpoint):
                yield "REPLACE INTO checkpoints VALUES (?, ?, ?)", (*step.place, step.record)
            else:
                yield "DELETE FROM checkpoints WHERE tenure = ? AND slot = ?", step.place
            if not (isinstance(step, Checkpoint) and step.keeps_log):
                yield "DELETE FROM log WHERE tenure = ? AND slot = ?", step.place


class Database:
    """One thread writes, and one other reads."""

    def __init__(self, path: Path) -> None:
        self._writer = _create(path)
        # What a killed node had written and not synced must not count as being on disk.
        self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._reader = _connect(path)
        self._may_have_shrunk = True

    def places(self) -> set[Place]:
        query = "SELECT tenure, slot FROM checkpoints UNION SELECT tenure, slot FROM log"
        rows = self._reader.execute(query)
        return {
            Place(*row) for row in rows if all(type(n) is int and 0 <= n < _MAX_NUMBER for n in row)
        }

    def checkpoint(self, place: Place) -> bytes | None:
        query = "SELECT CAST(record AS BLOB) FROM checkpoints WHERE tenure = ? AND slot = ?"
        return next((record for (record,) in self._reader.execute(query, place)), None)

    def log(self, place: Place, after: int) -> Iterator[bytes]:
        query = (
            "SELECT CAST(record AS BLOB) FROM log WHERE tenure = ? AND slot = ? AND position > ? "
            "ORDER BY position"
        )
        with contextlib.suppress(*DAMAGE):
            yield from (record or b"" for (record,) in self._reader.execute(query, (*place, after)))

    def extents(self) -> dict[int, Extent]:
        rows = self._reader.execute("SELECT id, pack, offset, size FROM blocks")
        return {
            row[0]: Extent(*row[1:]) for row in rows if all(type(n) is int and n >= 0 for n in row)
        }

    def write(self, steps: list[Step], extents: Mapping[int, Extent], freed: list[int]) -> None:
        """As one synced transaction."""
        statements = list(_statements(steps))
        if extents:
            statements += _inserts("REPLACE INTO blocks", [(k, *e) for k, e in extents.items()])
        if freed:
            statements.append((f"DELETE FROM blocks WHERE id IN ({','.join(map(str, freed))})", ()))
        if len(statements) > 1:
            statements = [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())]
            self._may_have_shrunk = True
        try:
            for query, values in statements:
                self._writer.execute(query, values)
        except sqlite3.Error:
            with contextlib.suppress(sqlite3.Error):
                self._writer.rollback()
            raise

    def shrink(self) -> bool:
        """Gives some free pages back to the disk. True if it has more."""
        if self._may_have_shrunk:
            (free,) = self._writer.execute("PRAGMA freelist_count").fetchone()
            self._may_have_shrunk = free > _PAGES_PER_VACUUM
            if free > _FREE_PAGES_KEPT:
                self._writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
                self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        return self._may_have_shrunk

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
