"""Live state: counters beside Redis, watches, eviction beside exact LRU, and joblib beside Dask."""

import contextlib
import multiprocessing
import statistics
import time
from collections import OrderedDict

import numpy

from gridnode.mapreduce import JoblibBackend
from gridnode.node import CacheManager

from .callers import seconds_of
from .entries import redis_server
from .grid import cluster, configured, running
from .report import check, figure, heading, target
from .workload import WORKERS

_PROCESSES, _INCREMENTS = 4, 8000
_PUTS = 3000
_KEYS, _READS, _CAPACITY, _SKEW = 50_000, 100_000, 2500, 0.99


def _count(connect, barrier):
    with connect() as increment:
        for number in range(100 + _INCREMENTS):
            if number == 100:  # it has found the primary
                barrier.wait()
            increment("n")
        barrier.wait()


def _rate_of_increments(connect):
    seconds = seconds_of(_PROCESSES, lambda _, barrier: _count(connect, barrier))
    return _PROCESSES * _INCREMENTS / seconds


def counters(options):
    heading(f"Increments of one key a second, by {_PROCESSES} processes, in memory alone")
    with (
        redis_server() as server,
        configured(is_persistent=False) as config,
        running(config) as (manager, _),
    ):

        @contextlib.contextmanager
        def to_grid():
            with CacheManager.connect(config) as own:
                yield own.get_cache().increment

        sides = lambda: contextlib.nullcontext(server.incr), to_grid
        rounds = [list(map(_rate_of_increments, sides)) for _ in range(options.runs)]
        total = options.runs * _PROCESSES * (100 + _INCREMENTS)
        check(manager.get_cache()["n"] == int(server.get("n")) == total, "increment")
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    figure("gridnode, Redis", f"{ours:,.0f}, {theirs:,.0f}")
    target("share of Redis's rate", ours / theirs, at_least=0.4)


def _note_arrivals(config, pipe):
    with CacheManager.connect(config) as manager, manager.get_cache("watched").watch() as watch:
        pipe.send("watching")
        for event in watch:
            pipe.send((event.key, time.perf_counter()))


def _put_s(cache, key):
    time.sleep(0.001)  # all is idle, as it is for each of the watched puts
    began = time.perf_counter()
    cache.put(key, key)
    return began, time.perf_counter() - began


def watches(options):
    heading("Microseconds from the start of a put, with the watcher in another process")
    for is_persistent in (False, True):
        with configured(is_persistent=is_persistent) as config, running(config) as (manager, _):
            plain, watched = manager.get_cache(), manager.get_cache("watched")
            ours, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            watcher = context.Process(target=_note_arrivals, args=(config, theirs))
            watcher.start()
            ours.recv()
            rounds = []
            for key in range(_PUTS):
                _, plain_s = _put_s(plain, key)
                began, watched_s = _put_s(watched, key)
                arrived_key, arrived = ours.recv()
                check(arrived_key == key, "watch")
                rounds.append((plain_s, watched_s, arrived - began))
            watcher.kill()
            watcher.join()
        times = [1e6 * statistics.median(each) for each in zip(*rounds, strict=True)]
        mode = f"persistence {'on' if is_persistent else 'off'}"
        figure(f"{mode}: a put; a watched put; its event", "{:.0f}; {:.0f}; {:.0f}".format(*times))
        target(f"{mode}: the event, as a multiple of a put", times[2] / times[0], at_most=2)


def _exact_lru_hits(keys):
    held, hits = OrderedDict(), 0
    for key in keys:
        hits += held.pop(key, False)
        held[key] = True
        if len(held) > _CAPACITY:
            held.popitem(last=False)
    return hits


def eviction(options):
    heading(
        f"Hit rate in %, of {_READS:,} Zipf reads of {_KEYS:,} keys, with room for {_CAPACITY:,}"
    )
    weights = 1 / numpy.arange(1, _KEYS + 1) ** _SKEW
    keys = numpy.random.default_rng(1).choice(_KEYS, _READS, p=weights / weights.sum()).tolist()
    memory = f"{{maxCount: {_CAPACITY}, whenFull: REMOVE}}"
    settings = f"    caches: {{default: {{distributedCache: {{memory: {memory}}}}}}}\n"
    with cluster(3, settings, is_persistent=False) as (manager, _):
        cache, hits = manager.get_cache(), 0
        for key in keys:
            if cache.get(key) == key:
                hits += 1
            else:
                cache[key] = key
        check(0.8 * _CAPACITY <= len(cache) <= 1.1 * _CAPACITY, "the size of a full cache")
    ours, exact = (100 * each / _READS for each in (hits, _exact_lru_hits(keys)))
    figure("gridnode on three nodes, exact LRU", f"{ours:.1f}, {exact:.1f}")
    target("points below exact LRU", exact - ours, at_most=5)


def _search(backend):
    import joblib
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    choices = {"max_depth": range(1, 11), "min_samples_leaf": [1, 2, 4, 8]}  # times five folds
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), choices)
    data, began = make_classification(1000, random_state=0), time.perf_counter()
    with joblib.parallel_config(backend=backend):
        search.fit(*data)
    return time.perf_counter() - began, list(search.cv_results_["mean_test_score"])


def grid_search(options):
    import distributed

    heading("Seconds for a grid search of 200 short fits")
    shape = {"n_workers": WORKERS, "threads_per_worker": 1, "host": "127.0.0.1"}

    def timed(backend):
        runs = [_search(backend) for _ in range(options.runs + 1)]
        check(all(scores == expected for _, scores in runs), "the scores")
        return runs[0][0], statistics.median(seconds for seconds, _ in runs[1:])

    alone, expected = _search("sequential")
    with cluster() as (manager, _):
        ours = timed(JoblibBackend(manager.get_cache()))
    with distributed.Client(**shape, dashboard_address=None, silence_logs=50):
        theirs = timed("dask")
    figure("the first, on new workers: gridnode, Dask", f"{ours[0]:.2f}, {theirs[0]:.2f}")
    figure(
        "later ones: gridnode, Dask, one process", f"{ours[1]:.2f}, {theirs[1]:.2f}, {alone:.2f}"
    )
    target("times as fast as Dask", theirs[1] / ours[1], at_least=1)
