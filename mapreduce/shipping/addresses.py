"""Where a connection leads. It cannot travel, but a worker's own must lead to the same place."""

import contextlib
import os
import sys
from typing import Any

from xxhash import xxh3_64_hexdigest

from .module_state import MAX_PART_BYTES, pickled_data

# As the usual clients of databases and of HTTP have them.
_ATTRIBUTES = "dsn", "url", "base_url", "host", "port", "database", "db"
_HEADER_BYTES = 100  # of an SQLite file, with counters and the library's version

_contents: dict[str, tuple[Any, str | None]] = {}  # by path, so as not to read a file for each job


def is_sqlite(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("sqlite3"), "Connection", ()))


def _pragma(connection: Any, name: str) -> list[Any]:
    cursor = sys.modules["sqlite3"].Cursor(connection)  # which has no row factory of the user's
    return cursor.execute(f"pragma {name}").fetchall()


def is_one_database(value: Any) -> bool:
    """An SQLite connection with nothing attached, and no temporary tables."""
    with contextlib.suppress(Exception):
        return is_sqlite(value) and len(_pragma(value, "database_list")) == 1
    return False


def content_of(value: Any) -> str | None:
    """A digest of an SQLite database, or of another client's plain attributes. None if unknown."""
    with contextlib.suppress(Exception):
        if not is_sqlite(value):
            return xxh3_64_hexdigest(repr(list(map(pickled_data, vars(value).values()))).encode())
        if not is_one_database(value):
            return None
        if not os.path.isabs(path := address_of(value) or ""):
            return _digest(value)
        files = [os.stat(each) for each in (path, f"{path}-wal") if os.path.exists(each)]
        stamp = [(each.st_ctime_ns, each.st_size) for each in files], value.total_changes
        if value.in_transaction or _contents.get(path, [None])[0] != stamp:
            _contents[path] = None if value.in_transaction else stamp, _digest(value)
        return _contents[path][1]
    return None


def _digest(connection: Any) -> str | None:
    size = _pragma(connection, "page_count")[0][0] * _pragma(connection, "page_size")[0][0]
    if size > MAX_PART_BYTES:
        return None
    return xxh3_64_hexdigest(memoryview(connection.serialize() if size else b"")[_HEADER_BYTES:])


def address_of(value: Any) -> str | None:
    """The path of an SQLite file, else a digest, as a password may be in it. None if unknown."""
    with contextlib.suppress(Exception):  # it may be closed, or belong to another thread
        if is_sqlite(value):
            return os.fsdecode(_pragma(value, "database_list")[0][2])
        # Only those that it lists, as some clients make up any attribute that they are asked for.
        names = [name for name in _ATTRIBUTES if name in dir(value)]
        parts = [str(part) for name in names if not callable(part := getattr(value, name))]
        if parts := [part for part in parts if " at 0x" not in part]:
            return xxh3_64_hexdigest(repr(parts).encode())
    return None
