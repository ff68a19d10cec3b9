"""k-means with numpy: BLAS must not start more threads than a worker has cores."""

import os
from unittest import mock

import numpy
import psutil

from gridnode.mapreduce import MapReduceTask, Sum

from .grid import cluster
from .report import check, figure, heading, target

_BLOCKS, _POINTS, _DIMENSIONS, _CENTRES, _ROUNDS = 32, 10_000, 64, 64, 10


def _blocks():
    random = numpy.random.default_rng(1)
    return {number: random.normal(size=(_POINTS, _DIMENSIONS)) for number in range(_BLOCKS)}


def _k_means(centres, add_up):
    """`add_up(step)` gives the sum of `step` over all blocks."""
    for _ in range(_ROUNDS):

        def step(points, centres=centres):
            nearest = ((centres**2).sum(1) - 2 * points @ centres.T).argmin(1)
            members = numpy.eye(len(centres))[nearest]
            return numpy.c_[members.T @ points, members.sum(0)]

        totals = add_up(step)
        centres = totals[:, :-1] / totals[:, -1:]
    return centres


def _cpu_seconds(nodes):
    parents = [psutil.Process(node.pid) for node in nodes.values()]
    return sum(sum(p.cpu_times()[:2]) for parent in parents for p in (parent, *parent.children()))


def _measure(blocks, expected, variables):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    with (
        mock.patch.dict(os.environ, environment | variables, clear=True),
        cluster() as (manager, nodes),
    ):
        cache = manager.get_cache()
        cache.put_all(blocks)

        def add_up(step):
            task = MapReduceTask(cache).mapped_with(lambda key, points: [(0, step(points))])
            return task.reduced_with(Sum()).execute()[0]

        before = _cpu_seconds(nodes)
        check(numpy.allclose(_k_means(blocks[0][:_CENTRES], add_up), expected), "k-means")
        return _cpu_seconds(nodes) - before


def kmeans(options):
    heading("k-means with numpy on two workers, in seconds of CPU")
    blocks = _blocks()
    expected = _k_means(blocks[0][:_CENTRES], lambda step: sum(map(step, blocks.values())))
    settings = {
        "default settings": {},
        "OMP_NUM_THREADS=1": {"OMP_NUM_THREADS": "1"},
        "a thread for each core": {"OMP_NUM_THREADS": str(os.cpu_count())},
    }
    runs = {name: [] for name in settings}
    for _ in range(options.runs):
        for name in [*settings, *reversed(settings)]:  # so that none gains by its place
            runs[name].append(_measure(blocks, expected, settings[name]))
    for name, seconds in runs.items():
        figure(name, f"{numpy.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})")
    default, single, _ = map(numpy.median, runs.values())
    target("default settings against OMP_NUM_THREADS=1", default / single, at_most=1)
