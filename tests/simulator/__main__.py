"""Run the simulator over many seeds, or replay one with a trace."""

import argparse
import contextlib
import functools
import logging
import multiprocessing
import sys
import time
from collections import Counter

from .bugs import BUGS as MEMORY_BUGS
from .durable_bugs import DURABLE_BUGS
from .live_bugs import LIVE_BUGS
from .seeds import FIRST_DURABLE, FIRST_LIVE, run_seed

BUGS = MEMORY_BUGS | DURABLE_BUGS | LIVE_BUGS


def attempt(seed, bug, trace=None):
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack:
        for patch in BUGS[bug]() if bug else ():
            stack.enter_context(patch)
        try:
            return run_seed(seed, trace)
        except Exception as error:
            print(f"seed {seed}: {error!r}", flush=True)
            return Counter({"FAILED SEEDS": 1})


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many (default: 10000)")
    kinds = f"from {FIRST_DURABLE} on they have persistence, and from {FIRST_LIVE} live state"
    parser.add_argument("--first", type=int, default=0, help=kinds)
    parser.add_argument("--processes", type=int, help="default: one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--plant", choices=BUGS, help="plant this bug, which must be caught")
    options = parser.parse_args()
    began = time.monotonic()
    if options.replay is not None:
        tally = attempt(options.replay, options.plant, print)
    else:
        seeds = range(options.first, options.first + options.seeds)
        with multiprocessing.get_context("fork").Pool(options.processes) as pool:
            run = functools.partial(attempt, bug=options.plant)
            tally = sum(pool.imap_unordered(run, seeds, 20), Counter(seeds=len(seeds)))
    for name, count in sorted(tally.items()):
        print(f"{count:>12,} {name}")
    print(f"{time.monotonic() - began:>12,.0f} seconds")
    sys.exit(bool(tally["FAILED SEEDS"]))


main()
