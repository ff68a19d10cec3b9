"""What a seed stands for: a kind of run, and the sizes of its parts, pages and messages."""

import contextlib
from random import Random
from unittest import mock

from gridnode.node.replication import merge, primary, reads, replicator
from gridnode.node.storage import replica

from .full_run import run_full
from .grid_run import run_grid
from .lasting_run import run_lasting
from .merge_run import run_merge

_RUNS = [run_grid] * 6 + [run_full, run_lasting, run_merge, run_merge]

# With these, a few dozen entries of 30 bytes reach what otherwise takes megabytes.
_SMALL_LIMITS = [
    (replica, "_PART_BYTES", [40, 100]),
    (replicator, "_MESSAGE_BYTES", [1, 100]),
    (replicator, "_MAX_TRANSFERS", [2, 8]),
    (reads, "_SCAN_KEYS", [2, 4]),
    (reads, "_REPLY_BYTES", [100, 1000]),
    (primary, "_EXPIRED_KEYS_PER_CHANGE", [1, 100]),
    (primary, "_BULK_ENTRIES_PER_TURN", [4, 1000]),
    (merge, "_WINDOW", [2, 16]),
]


def run_seed(seed, trace=None):
    """Raises `Violation`, or returns counts of what happened."""
    chooser = Random(f"limits {seed}")
    with contextlib.ExitStack() as stack:
        for module, name, choices in _SMALL_LIMITS if chooser.random() < 0.75 else ():
            stack.enter_context(mock.patch.object(module, name, chooser.choice(choices)))
        return _RUNS[seed % len(_RUNS)](seed, trace)
