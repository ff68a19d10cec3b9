"""What failures cost a job, and how soon a cluster gets over them."""

import signal
import statistics
import threading
import time

import psutil

from gridnode.mapreduce import MapReduceTask, Sum, current_task

from .grid import cluster
from .report import check, figure, heading, target

_NODES, _ENTRIES, _JOB_S = 4, 4096, 30
_SLOWDOWN, _LONG_ENTRIES = 10, 120


def _waiting_job(halfway=None, slow_after_s=None, backups=True, entries=_ENTRIES):
    wait_s = _JOB_S * _NODES / entries
    with cluster(_NODES) as (manager, nodes):
        manager.get_cache().put_all((number, number) for number in range(entries))
        slow_from = time.time() + (float("inf") if slow_after_s is None else slow_after_s)

        def mapper(key, number):
            is_slow = current_task().node_name == "D" and time.time() >= slow_from
            time.sleep(wait_s * (_SLOWDOWN if is_slow else 1))
            yield key % 10, number

        task = MapReduceTask(manager.get_cache()).mapped_with(mapper).reduced_with(Sum())
        if halfway:
            threading.Timer(_JOB_S / 2, halfway, [psutil.Process(nodes["D"].pid)]).start()
        began = time.perf_counter()
        result = task.backup_tasks(backups).execute()
        seconds = time.perf_counter() - began
    check(result == {r: sum(range(r, entries, 10)) for r in range(10)}, "the waiting job")
    return seconds


def faults(options):
    heading(f"A job of {_JOB_S} s on {_NODES} nodes whose mappers wait")
    calm = _waiting_job()
    figure("undisturbed, seconds", f"{calm:.1f}")

    def cost(label, seconds, explained, at_most=None):
        figure(f"{label}: seconds, of which explained", f"{seconds:.1f}, {explained:.1f}")
        over = 100 * (seconds / explained - 1)
        if at_most is None:
            figure("  % over", f"{over:.2f}")
        else:
            target("  % over", over, at_most=at_most)

    cost("a worker killed halfway", _waiting_job(lambda node: node.children()[0].kill()), calm, 5)
    # Three nodes are left with half of all the work, and the eighth that the dead one had done.
    explained = calm / 2 + calm * _NODES * (1 / 2 + 1 / 8) / (_NODES - 1)
    cost("a node killed halfway", _waiting_job(psutil.Process.kill), explained, 15)
    # Slow from the start, a node is simply given less. Backups matter when it turns slow late.
    for start_s, entries in ((0, _ENTRIES), (0.88 * calm, _LONG_ENTRIES)):
        explained = start_s + (calm - start_s) * _NODES / (_NODES - 1 + 1 / _SLOWDOWN)
        label = f"a node {_SLOWDOWN} times slower from {start_s:.0f} s, {entries} entries"
        cost(label, _waiting_job(None, start_s, True, entries), explained, 20)
        cost("the same without backups", _waiting_job(None, start_s, False, entries), explained)


def _outage_s(number, victim):
    keys = range(500)
    with cluster(3) as (manager, nodes):
        cache = manager.get_cache()
        cache.put_all(zip(keys, keys, strict=True))
        process = nodes[[name for name in manager.members if name != "A"][victim]]
        began = time.perf_counter()
        process.send_signal(number)
        cache.put_all({key: -key for key in keys})
        check(cache.get_all(keys) == {key: -key for key in keys}, "failover")
        seconds = time.perf_counter() - began
        check(len(manager.members) == 2, "the view")
        process.kill()
    return seconds


def failover(options):
    heading("Seconds from a fault until the node is out of the view and its keys are served")
    for label, number, at_most in (("killed", signal.SIGKILL, 1), ("frozen", signal.SIGSTOP, 7)):
        times = [_outage_s(number, run % 2) for run in range(2 * options.runs)]
        figure(f"{label}: median", f"{statistics.median(times):.2f}")
        target(f"{label}: worst of {len(times)}", max(times), at_most=at_most)
