"""What `tests/node/format-1.tar.xz` holds: two nodes of the cluster `kept`, killed together.

It has checkpoints, logs with every kind of change, blocks with dead rows, and shelved entries.
"""

import datetime
import decimal

PLAIN = {number: f"value {number}" for number in range(3000)}
APPENDED = {f"appended {number}": number / 2 for number in range(100)}
REMOVED = range(0, 3000, 50)
PICKLED = {(1, "a"): [datetime.date(2027, 1, 1), decimal.Decimal("1.50")], b"k": {"set": {1, 2}}}


def contents():
    """Made on demand, as a constant would travel with every job of every test."""
    return {
        "default": {key: value for key, value in PLAIN.items() if key not in REMOVED} | APPENDED,
        "pickled": PICKLED,
        "large": {number: bytes([number]) * 300_000 for number in range(8)},
        "timed": {number: bytes([number]) * 10_000 for number in range(250)},  # for a hundred years
        "cleared": {},
        "__tmpMapReduce": {},
    }
