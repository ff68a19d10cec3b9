"""What a seed stands for: a kind of run, and the sizes of its parts, pages and messages."""

import contextlib
from random import Random
from unittest import mock

from gridnode.node import operations
from gridnode.node.replication import merge, polls, replicator, transfer, turn
from gridnode.node.storage import blocks, history, journal, replica, segment, store
from gridnode.transport.encoding import block, pages

from .durable_run import run_durable, run_durable_merge
from .full_run import run_full
from .grid_run import run_grid
from .lasting_run import run_lasting
from .live_run import run_live
from .merge_run import run_merge

_RUNS = [run_grid] * 6 + [run_full, run_lasting, run_merge, run_merge]
FIRST_DURABLE = 1_000_000  # seeds from here on have persistence
FIRST_LIVE = 2_000_000  # and from here on counters, watches and eviction, with or without it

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
_SMALL_DISK_LIMITS = [
    (journal, "_LEAST_LOG_BYTES", [300, 3000]),
    (journal, "_SLACK_BYTES", [0, 4000]),
    (journal, "_LEAST_KEPT_BYTES", [1000, 100_000]),
    (segment, "_BYTES_WORTH_SHELVING", [0, 500]),
    (blocks, "OWN_BLOCK_BYTES", [0, 1000, 1000]),
    (transfer, "_CATCH_UP_BYTES", [1, 3000]),
]


def run_seed(seed, trace=None):
    """Raises `Violation`, or returns counts of what happened."""
    chooser = Random(f"limits {seed}")
    with contextlib.ExitStack() as stack:
        # Or these would fill a node that has room for eight entries.
        stack.enter_context(mock.patch.object(replica, "_RETRY_RECORD_BYTES", 0))
        stack.enter_context(mock.patch.object(blocks, "BLOCK_OVERHEAD_BYTES", 80))
        limits = _SMALL_LIMITS + _SMALL_DISK_LIMITS * (seed >= FIRST_DURABLE)
        for module, name, choices in limits if chooser.random() < 0.75 else ():
            stack.enter_context(mock.patch.object(module, name, chooser.choice(choices)))
        if seed >= FIRST_LIVE:
            limit_bytes = chooser.choice([3000, *[history.MAX_BYTES] * 4])
            stack.enter_context(mock.patch.object(history, "MAX_BYTES", limit_bytes))
            stack.enter_context(
                mock.patch.object(polls, "_EVENTS_PER_REPLY", chooser.choice([2, 99]))
            )
            return run_live(seed, trace, has_short_history=limit_bytes == 3000)
        if seed >= FIRST_DURABLE:
            return (run_durable if seed % 6 else run_durable_merge)(seed, trace)
        return _RUNS[seed % len(_RUNS)](seed, trace)
