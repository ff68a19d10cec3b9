"""The same jobs on what a Python user would pick instead, each tuned as its experts would."""

import contextlib
import multiprocessing
import operator
import os
import sys
import zlib
from collections import Counter, defaultdict

from .workload import TINY, WORKERS, add_counts, count_words, join_lists, list_documents

_FORKED = {}


def _jobs(run, big, small):
    return {
        "count": lambda: run(count_words, add_counts, big),
        "index": lambda: run(list_documents, join_lists, big),
        "tiny": lambda: run(count_words, add_counts, small),
    }


def _shares(entries):
    pairs = list(entries.items())
    return [pairs[start::WORKERS] for start in range(WORKERS)]


@contextlib.contextmanager
def loop(documents):
    yield _jobs(lambda work, merge, entries: merge([work(entries.items())]), documents, TINY)


def _on_forked(work, name, share):
    return work(_FORKED[name][share])


@contextlib.contextmanager
def pool(documents):
    """Forked input and no fault tolerance: the least that two processes can do."""
    _FORKED.update(big=_shares(documents), small=_shares(TINY))
    with multiprocessing.get_context("fork").Pool(WORKERS) as workers:

        def run(work, merge, name):
            return merge(workers.starmap(_on_forked, [(work, name, i) for i in range(WORKERS)]))

        yield _jobs(run, "big", "small")


def spark_context(memory="4g"):
    import pyspark

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    quiet = [("spark.ui.enabled", "false"), ("spark.ui.showConsoleProgress", "false")]
    settings = pyspark.SparkConf().setAll([*quiet, ("spark.driver.memory", memory)])
    context = pyspark.SparkContext(f"local[{WORKERS}]", conf=settings)
    context.setLogLevel("ERROR")
    return context


@contextlib.contextmanager
def spark(documents):
    def held(entries, slices):
        rdd = context.parallelize(list(entries.items()), slices).cache()
        rdd.count()
        return rdd

    def count(rdd):
        ones = rdd.flatMap(lambda entry: ((word, 1) for word in entry[1].split()))
        return ones.reduceByKey(operator.add).collectAsMap()

    def index(rdd):
        postings = rdd.flatMap(lambda entry: ((word, entry[0]) for word in set(entry[1].split())))
        return postings.groupByKey().mapValues(sorted).collectAsMap()

    with spark_context() as context:
        big, small = held(documents, 2 * WORKERS), held(TINY, WORKERS)
        yield {
            "count": lambda: count(big),
            "index": lambda: index(big),
            "tiny": lambda: count(small),
        }


class _Opaque:
    """Dask would walk every entry of a dict that it can see."""

    def __init__(self, content):
        self.content = content


@contextlib.contextmanager
def dask(documents):
    import distributed
    from dask import bag

    def run(work, merge, entries):
        return (
            entries.reduction(
                lambda share: _Opaque(work(share)),
                lambda parts: _Opaque(merge([part.content for part in parts])),
                split_every=False,
            )
            .compute()
            .content
        )

    with distributed.Client(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=50,
    ):
        bags = [
            bag.from_sequence(e.items(), npartitions=WORKERS).persist() for e in (documents, TINY)
        ]
        distributed.wait(bags)
        yield _jobs(run, *bags)


@contextlib.contextmanager
def ray(documents):
    """Ray Core tasks, with a hash shuffle written by hand."""
    import ray as core

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

    @core.remote(num_returns=WORKERS)
    def scatter(work, share):
        whole = work(share)
        parts = [Counter() if work is count_words else defaultdict(list) for _ in range(WORKERS)]
        for word, value in whole.items():
            parts[zlib.crc32(word.encode()) % WORKERS][word] = value
        return parts

    @core.remote
    def gather(merge, *parts):
        return dict(merge(parts))

    def run(work, merge, shares):
        rows = [scatter.remote(work, share) for share in shares]
        first, *rest = core.get(
            [gather.remote(merge, *column) for column in zip(*rows, strict=True)]
        )
        for part in rest:
            first.update(part)
        return first

    core.init(
        num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False
    )
    try:
        yield _jobs(run, *([core.put(share) for share in _shares(e)] for e in (documents, TINY)))
    finally:
        core.shutdown()
