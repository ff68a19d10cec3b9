"""Where a connection leads. It cannot travel, but a worker's own must lead to the same place."""

import contextlib
import sys
from typing import Any

from xxhash import xxh3_64_hexdigest

# As the usual clients of databases and of HTTP have them.
_ATTRIBUTES = "dsn", "url", "base_url", "host", "port", "database", "db"


def address_of(value: Any) -> str | None:
    """The path of an SQLite file, else a digest, as a password may be in it. None if unknown."""
    with contextlib.suppress(Exception):  # it may be closed, or belong to another thread
        sqlite3 = sys.modules.get("sqlite3")
        if sqlite3 is not None and issubclass(type(value), sqlite3.Connection):
            cursor = sqlite3.Cursor(value)  # which has no row factory of the user's
            path = cursor.execute("pragma database_list").fetchone()[2]
            return path if type(path) is str else None
        # Only those that it lists, as some clients make up any attribute that they are asked for.
        names = [name for name in _ATTRIBUTES if name in dir(value)]
        parts = [str(part) for name in names if not callable(part := getattr(value, name))]
        if parts := [part for part in parts if " at 0x" not in part]:
            return xxh3_64_hexdigest(repr(parts).encode())
    return None
