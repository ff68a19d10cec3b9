"""What a seed stands for: a kind of run, and the sizes of its parts, pages and messages."""

import contextlib
from random import Random
from unittest import mock

from gridnode.node import operations
from gridnode.node.replication import merge, replicator, turn
from gridnode.node.storage import blocks, replica, segment, store
from gridnode.transport.encoding import block, pages

from .full_run import run_full
from .grid_run import run_grid
from .lasting_run import run_lasting
from .merge_run import run_merge

_RUNS = [run_grid] * 6 + [run_full, run_lasting, run_merge, run_merge]

# With these, a few dozen entries of 30 bytes reach what otherwise takes megabytes.
_SMALL_LIMITS = [
    (replica, "_PART_BYTES", [40, 100]),
    (replicator, "_MESSAGE_BYTES", [530, 1600]),
    (replicator, "_MAX_TRANSFERS", [2, 8]),
    (replicator, "_KEPT_BYTES", [0, 2000]),
    (replicator, "_KEPT_FOR_TRANSFER_BYTES", [4000, 100_000]),
    (pages, "MAX_LOOSE_ENTRIES", [2, 4]),
    (operations, "LONG_REPLY_BYTES", [100, 1000]),
    (turn, "_UNITS_PER_TURN", [40, 1000]),
    (segment, "_LEAST_TO_PACK", [0, 2]),
    (block, "MAX_ROWS", [2, 100]),
    (blocks, "_FREE_SEARCHES", [1, 4]),
    (store, "_UPKEEP_UNITS_PER_TURN", [2, 3000]),
    (merge, "_PART_BYTES", [40, 100]),
    (merge, "_WINDOW", [2, 16]),
]


def run_seed(seed, trace=None):
    """Raises `Violation`, or returns counts of what happened."""
    chooser = Random(f"limits {seed}")
    with contextlib.ExitStack() as stack:
        # Or these would fill a node that has room for eight entries.
        stack.enter_context(mock.patch.object(replica, "_RETRY_RECORD_BYTES", 0))
        stack.enter_context(mock.patch.object(blocks, "BLOCK_OVERHEAD_BYTES", 80))
        for module, name, choices in _SMALL_LIMITS if chooser.random() < 0.75 else ():
            stack.enter_context(mock.patch.object(module, name, chooser.choice(choices)))
        return _RUNS[seed % len(_RUNS)](seed, trace)
