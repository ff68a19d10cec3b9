"""Streams over TPC-H's tables, beside DuckDB, PySpark and Dask.

Money is in whole cents, so that every sum is exact. Each engine reads the files in every run.
"""

import contextlib
import datetime
import operator
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from pyarrow.compute import field

from gridnode.mapreduce import Count, Sum
from harness.memory import peak_bytes

from .grid import cluster
from .peers import spark_context
from .report import check, figure, heading, target
from .workload import WORKERS

_CUTOFF = datetime.date(1998, 9, 2)
_SELECTIONS = {
    "lineitem": "l_orderkey, l_returnflag, l_linestatus, l_shipdate, l_comment, "
    "cast(l_quantity as bigint) as l_quantity, cast(100 * l_extendedprice as bigint) as l_cents",
    "orders": "o_orderkey, o_custkey, o_orderdate, o_comment",
    "customer": "c_custkey, c_name, c_nationkey",
}
_NEEDED = {"summary": (2, 1.3), "join": (3, 1.5), "rows": (4, 1)}  # times PySpark, and Dask


@contextlib.contextmanager
def _tables(scale):
    """Eight files for each table and unit of scale."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        generator, raw = Path(sys.executable).with_name("tpchgen-cli"), Path(folder, "raw")
        for name, selection in _SELECTIONS.items():
            options = f"--scale-factor={scale}", f"--parts={8 * scale}", f"--tables={name}"
            subprocess.run(
                [generator, "parquet", *options, f"--output-dir={raw}"],
                check=True,
                capture_output=True,
            )
            Path(folder, name).mkdir()
            for part in (raw / name).iterdir():
                duckdb.read_parquet(str(part)).select(selection).to_parquet(
                    f"{folder}/{name}/{part.name}"
                )
                part.unlink()
        yield [f"{folder}/{name}" for name in _SELECTIONS]


def _scorer():
    """Defined in here, so that it travels by value."""
    return lambda comment: sum(len(word) > 5 for word in comment.split())


@contextlib.contextmanager
def _duckdb(folders):
    import duckdb

    lines, orders, customers = (f"'{folder}/*.parquet'" for folder in folders)
    score = "len(list_filter(string_split(o_comment, ' '), lambda word: len(word) > 5))"
    queries = {
        "summary": f"select l_returnflag, l_linestatus, count(*), sum(l_quantity), sum(l_cents) "
        f"from {lines} where l_shipdate <= '{_CUTOFF}' group by 1, 2",
        "join": f"select o_custkey, sum(l_cents) from {lines}, {orders} "
        "where l_orderkey = o_orderkey group by 1 order by 2 desc limit 10",
        "rows": f"select c_nationkey, sum({score}) from {orders}, {customers} "
        "where o_custkey = c_custkey group by 1",
    }
    with duckdb.connect(config={"threads": WORKERS}) as database:
        yield {name: lambda q=query: database.sql(q).fetchall() for name, query in queries.items()}


@contextlib.contextmanager
def _spark(folders):
    from pyspark.sql import SparkSession, functions

    with SparkSession(spark_context()) as session:
        session.conf.set("spark.sql.shuffle.partitions", 2 * WORKERS)
        lines, orders, customers = map(session.read.parquet, folders)
        score, cents = _scorer(), functions.sum("l_cents").alias("cents")
        totals = functions.count("*"), functions.sum("l_quantity"), cents

        def summary():
            shipped = lines.where(lines.l_shipdate <= _CUTOFF)
            return shipped.groupBy("l_returnflag", "l_linestatus").agg(*totals).collect()

        def join():
            spent = lines.join(orders, lines.l_orderkey == orders.o_orderkey).groupBy("o_custkey")
            return spent.agg(cents).sort(functions.desc("cents")).take(10)

        def rows():
            scores = orders.select("o_custkey", "o_comment").rdd.map(tuple).mapValues(score)
            nations = customers.select("c_custkey", "c_nationkey").rdd.map(tuple)
            return nations.join(scores).values().reduceByKey(operator.add).collect()

        yield {job.__name__: job for job in (summary, join, rows)}


@contextlib.contextmanager
def _dask(folders):
    import dask.dataframe
    import distributed

    quiet = {"dashboard_address": None, "silence_logs": 50, "host": "127.0.0.1"}
    with distributed.Client(n_workers=WORKERS, threads_per_worker=1, **quiet):
        lines, orders, customers = (
            dask.dataframe.read_parquet(folder, dtype_backend="pyarrow") for folder in folders
        )

        def summary():
            groups = lines[lines.l_shipdate <= _CUTOFF].groupby(["l_returnflag", "l_linestatus"])
            return groups.agg({"l_quantity": ["count", "sum"], "l_cents": "sum"})

        def join():
            both = lines.merge(orders, left_on="l_orderkey", right_on="o_orderkey")
            return both.groupby("o_custkey")["l_cents"].sum().nlargest(10)

        def rows():
            scores = orders["o_comment"].map(_scorer(), meta=("score", "int64"))
            scored = orders[["o_custkey"]].assign(score=scores)
            both = scored.merge(customers, left_on="o_custkey", right_on="c_custkey")
            return both.groupby("c_nationkey")["score"].sum()

        yield {
            job.__name__: lambda job=job: job().compute().reset_index().values.tolist()
            for job in (summary, join, rows)
        }


def jobs_on(manager, folders):
    lines, orders, customers = map(manager.read, folders)
    score = _scorer()

    def summary():
        groups = lines.filter(field("l_shipdate") <= _CUTOFF).group_by(
            "l_returnflag", "l_linestatus"
        )
        return groups.aggregate(n=Count(), quantity=Sum("l_quantity"), cents=Sum("l_cents"))

    def join():
        both = lines.join(orders, on="l_orderkey", right_on="o_orderkey")
        return both.group_by("o_custkey").aggregate(cents=Sum("l_cents")).top(10, by="cents")

    def rows():
        comments = orders.select("o_custkey", "o_comment")
        scored = comments.select("o_custkey", score=lambda row: score(row["o_comment"]))
        both = scored.join(customers, on="o_custkey", right_on="c_custkey")
        return both.group_by("c_nationkey").aggregate(score=Sum("score"))

    return {
        job.__name__: lambda job=job: [row.values() for row in job()]
        for job in (summary, join, rows)
    }


@contextlib.contextmanager
def _gridnode(folders):
    with cluster() as (manager, _):
        yield jobs_on(manager, folders)


def _answers(folders):
    with _duckdb(folders) as jobs:
        return {name: sorted(job()) for name, job in jobs.items()}


def _seconds(jobs, answers, runs):
    medians = {}
    for name, job in jobs.items():
        times = []
        for _ in range(1 + runs):
            began = time.perf_counter()
            result = job()
            times.append(time.perf_counter() - began)
            check(sorted(map(tuple, result)) == answers[name], name)
        medians[name] = statistics.median(times[1:])
    return medians


def streams(options):
    heading(f"Seconds for TPC-H at scale 1: {', '.join(_NEEDED)}")
    engines = {"gridnode": _gridnode, "DuckDB": _duckdb, "PySpark": _spark, "Dask": _dask}
    with _tables(1) as folders:
        answers, seconds = _answers(folders), {}
        for name, engine in engines.items():
            with engine(folders) as jobs:
                seconds[name] = _seconds(jobs, answers, options.runs)
            figure(name, ", ".join(f"{each:.2f}" for each in seconds[name].values()))
    for job, factors in _NEEDED.items():
        for peer, factor in zip(("PySpark", "Dask"), factors, strict=True):
            ratio = seconds[peer][job] / seconds["gridnode"][job]
            target(f"{job}: times as fast as {peer}", ratio, at_least=factor)


def stream_scaling(options):
    heading(f"Ten times the tables, with a workerMemory of 256 MB: {', '.join(_NEEDED)}")
    seconds = {}
    with cluster(settings="  mapReduce: {workerMemory: 256MB}") as (manager, nodes):
        for scale in (1, 10):
            with _tables(scale) as folders:
                seconds[scale] = _seconds(
                    jobs_on(manager, folders), _answers(folders), options.runs
                )
            figure(
                f"seconds at scale {scale}", ", ".join(f"{s:.2f}" for s in seconds[scale].values())
            )
        workers = [w for node in nodes.values() for w in psutil.Process(node.pid).children()]
        figure("the largest worker's peak, MB", f"{max(map(peak_bytes, workers)) >> 20}")
    for job in _NEEDED:
        target(f"{job}: times as long", seconds[10][job] / seconds[1][job], at_most=12)
