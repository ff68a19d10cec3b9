"""gridnode as users get it: separate nodes, two owners, authentication on, the public API."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gridnode.mapreduce import MapReduceTask, Sum
from gridnode.node import CacheManager, NoClusterError
from gridnode.node.cli.operate import wait_for_nodes
from harness.waiting import wait_until

from .workload import NO_PERSISTENCE, TINY, WORKERS


def _connected(config):
    with contextlib.suppress(NoClusterError):
        return CacheManager.connect(config, "A")


@contextlib.contextmanager
def configured(nodes=WORKERS, settings="", is_persistent=None):
    """Yields the path of a configuration. Persistence is on unless the options say otherwise."""
    if is_persistent is None:
        is_persistent = not os.environ.get(NO_PERSISTENCE)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "infinispan.yaml")
        transport = f"{{cluster: {Path(folder).name}, initialClusterSize: {nodes}}}"
        config.write_text(
            f"infinispan:\n  cacheContainer:\n    transport: {transport}\n"
            f"    persistence: {{enabled: {is_persistent}, path: data}}\n{settings}"
        )
        yield config


@contextlib.contextmanager
def running(config, nodes=WORKERS, module="gridnode.node"):
    """Yields a client, and the nodes' processes by name."""
    command = [sys.executable, "-m", module, "--config", str(config), "--workers", "1"]
    env = os.environ | {"XDG_STATE_HOME": str(config.parent)}
    processes = {
        name: subprocess.Popen([*command, "--name", name], stderr=subprocess.DEVNULL, env=env)
        for name in [*"ABCD", *map(str, range(5, nodes + 1))][:nodes]
    }
    try:
        with wait_until(lambda: _connected(config), 120) as manager:
            wait_for_nodes(manager, nodes, time.monotonic() + 120)
            yield manager, processes
    finally:
        for process in processes.values():
            process.terminate()
        for process in processes.values():
            process.wait()


@contextlib.contextmanager
def cluster(nodes=WORKERS, settings="", module="gridnode.node", is_persistent=None):
    with (
        configured(nodes, settings, is_persistent) as config,
        running(config, nodes, module) as both,
    ):
        yield both


def jobs_over(big, small):
    # Defined in here, so that they travel by value as a script's own functions do.
    def each_word(key, text, collector):
        for word in text.split():
            collector.emit(word, 1)

    def all_words(key, text, collector):
        collector.emit_all(text.split(), 1)

    def postings(number, text, collector):
        for word in set(text.split()):
            collector.emit(word, number)

    def total(word, counts):
        return sum(counts)

    def in_order(word, numbers):
        return sorted(numbers)

    def job(cache, distribute, mapper, reducer, combiner=None):
        def run():
            task = MapReduceTask(cache, distribute).mapped_with(mapper).reduced_with(reducer)
            return (task.combined_with(combiner) if combiner else task).execute()

        return run

    jobs = {"tiny": job(small, None, each_word, total, total)}
    for suffix, distribute in (("", None), (", distributed", True)):
        jobs[f"count{suffix}"] = job(big, distribute, each_word, total, total)
        jobs[f"count with Sum{suffix}"] = job(big, distribute, all_words, Sum())
        jobs[f"index{suffix}"] = job(big, distribute, postings, in_order)
    return jobs


@contextlib.contextmanager
def gridnode(documents):
    with cluster() as (manager, _):
        big, small = manager.get_cache("big"), manager.get_cache("small")
        big.put_all(documents)
        small.put_all(TINY)
        yield jobs_over(big, small)
