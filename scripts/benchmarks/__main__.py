"""Measure gridnode, beside its peers where it has any. Every result is checked."""

import argparse
import os
import sys

from . import (
    bulk,
    durable,
    entries,
    files,
    live,
    mixed,
    numeric,
    overload,
    recovery,
    report,
    reruns,
    size,
    speed,
    tables,
    workload,
)

SECTIONS = {
    section.__name__: section
    for section in (
        *(speed.jobs, speed.scaling, entries.rates, entries.footprint, bulk.sort, files.files),
        *(durable.synced, durable.restart, durable.outgrow),
        *(live.counters, live.watches, live.eviction, live.grid_search),
        *(tables.streams, tables.stream_scaling, reruns.reruns),
        *(mixed.mixed, overload.overload),
        *(numeric.kmeans, bulk.spill, recovery.faults, recovery.failover, size.size),
    )
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--runs", type=int, default=3, help="for each median (default: 3)")
parser.add_argument("--sort-mb", type=int, default=1000)
parser.add_argument("--plot", metavar="FILE.svg", help="draw the figures of `jobs`")
parser.add_argument("--no-persistence", action="store_true", help="for the jobs too")
options = parser.parse_args()
os.environ[workload.NO_PERSISTENCE] = "yes" * options.no_persistence
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")
for name in options.sections or SECTIONS:
    SECTIONS[name](options)
sys.exit(f"\nmissed: {'; '.join(report.missed)}" if report.missed else 0)
