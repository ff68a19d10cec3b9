"""A job starts clean, and like its caller."""

import builtins
import calendar
import csv
import decimal
import json
import locale
import logging
import multiprocessing
import os
import random
import signal
import socket
import sys
import threading
import time
import warnings
from decimal import Decimal

import numpy
import pytest

from gridnode.mapreduce import (
    DistributedExecutor,
    JobError,
    LocalRunner,
    Mapper,
    MapReduceTask,
    Sum,
    current_task,
)
from gridnode.node import CacheManager
from gridnode.node.config.resources import usable_resources
from harness.waiting import is_gone, wait_until


@pytest.fixture(scope="module")
def private():
    with CacheManager(workers=1) as manager:
        manager.get_cache()[0] = 0
        yield manager.get_cache()


def in_a_job(cache, look):
    task = MapReduceTask(cache).mapped_with(lambda key, value: [(0, look())])
    return task.reduced_with(lambda key, values: next(values)).execute()[0]


def draws(cache, mapper, **hooks):
    task = MapReduceTask(cache).mapped_with(mapper).with_hooks(**hooks)
    results = task.reduced_with(lambda key, values: next(values)).execute()
    assert len(task.work) == 3
    return list(results.values())


GENERATORS = {
    "from random import random": lambda: random.random,
    "from numpy.random import rand": lambda: numpy.random.rand,
    "Random": lambda: random.Random(1).random,
    "default_rng": lambda: numpy.random.default_rng().random,
    "RandomState": lambda: numpy.random.RandomState(1).rand,
    "spawn": lambda: lambda rng=numpy.random.default_rng(1): rng.spawn(1)[0].random(),  # noqa: B008
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_tasks_and_calls_draw_different_numbers(new_cache, kind):
    draw, cache = GENERATORS[kind](), new_cache(dict.fromkeys(range(40)))
    assert len(set(draws(cache, lambda key, value: [(key, draw())]))) == 40
    with DistributedExecutor(cache) as executor:
        assert len(set(executor.map(lambda _: draw(), range(20)))) == 20


def test_what_setup_draws_is_alike_and_what_tasks_draw_is_not(new_cache):
    shared, cache = numpy.random.default_rng(7), new_cache(dict.fromkeys(range(40)))

    class Drawing(Mapper):
        def setup(self, context):
            random.seed(1)
            self.own, self.alike = random.Random(1), shared.random()

        def map(self, key, value, collector):
            collector.emit(key, (self.alike, shared.random(), self.own.random(), random.random()))

    alike, *others = map(set, zip(*draws(cache, Drawing()), strict=True))
    assert alike == {numpy.random.default_rng(7).random()} and list(map(len, others)) == [40] * 3


def test_a_generator_that_is_an_argument_keeps_its_seed(cache):
    with DistributedExecutor(cache) as executor:
        call = executor.submit(lambda rng: rng.random(), numpy.random.default_rng(7))
        method = executor.submit(random.Random(7).randrange, 10**9)
    assert call.result() == numpy.random.default_rng(7).random()
    assert method.result() == random.Random(7).randrange(10**9)


def settings():
    os.umask(mask := os.umask(0))
    return (
        *(str(3 * Decimal("1234.56")), numpy.geterr(), os.environ.get("LEFT"), os.getcwd(), mask),
        *(sys.path, sys.getrecursionlimit(), sys.stdout is sys.__stdout__, time.tzname),
        *(locale.setlocale(locale.LC_CTYPE), socket.getdefaulttimeout(), warnings.filters[0][0]),
        *(len(logging.root.handlers), signal.getsignal(signal.SIGALRM), "planted" in sys.modules),
        *(csv.field_size_limit(), decimal.Context().prec, calendar.firstweekday()),
        multiprocessing.get_start_method(allow_none=True),
        *(sys.argv, logging.getLogger("shop").level, len(logging.getLogger("shop").handlers)),
    )


def test_what_a_job_does_to_its_process_does_not_reach_the_next(private, tmp_path):
    (tmp_path / "planted.py").touch()

    def meddle():
        decimal.getcontext().prec = 3
        numpy.seterr(all="raise")
        os.environ.update(LEFT="over", TZ="Asia/Tokyo")
        time.tzset()
        os.chdir(tmp_path)
        os.umask(0o777)
        sys.path.insert(0, str(tmp_path))
        __import__("plant" + "ed".lower())
        sys.setrecursionlimit(200)
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        locale.setlocale(locale.LC_ALL, "C")
        socket.setdefaulttimeout(0.001)
        warnings.simplefilter("error")
        logging.root.addHandler(logging.NullHandler())
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        csv.field_size_limit(5)
        decimal.DefaultContext.prec = 3
        calendar.setfirstweekday(6)
        multiprocessing.set_start_method("spawn")
        sys.argv.append("more")
        logging.getLogger("shop").setLevel(logging.ERROR)
        logging.getLogger("shop").addHandler(logging.NullHandler())
        return os.getpid()

    in_a_job(private, settings)  # whose imports add filters for warnings
    before = in_a_job(private, settings)
    worker = in_a_job(private, meddle)
    assert in_a_job(private, settings) == before and before[0] == "3703.68"
    assert in_a_job(private, os.getpid) == worker


def test_what_setup_has_set_holds_for_its_job_alone(private, tmp_path):
    def setup(context):
        if "MINE" not in os.environ:
            os.environ["MINE"], decimal.getcontext().prec = "yes", 3

    def mapper(key, value):
        wait_until((tmp_path / "go").exists)
        yield 0, 0

    def reducer(key, values):
        return os.environ["MINE"], str(3 * Decimal("1234.56"))

    task = MapReduceTask(private).mapped_with(mapper).reduced_with(reducer).with_hooks(setup)
    future = task.execute_async()
    assert in_a_job(private, lambda: os.environ.get("MINE")) is None
    (tmp_path / "go").touch()
    assert future.result() == {0: ("yes", "3.70E+3")}


@pytest.mark.parametrize("harm", ["patch", "class", "part", "builtin", "new", "late", "thread"])
def test_a_worker_that_cannot_be_put_right_is_replaced(private, harm):
    def keep_meddling():
        for _ in range(60_000):
            os.environ["LEFT"] = "over"
            time.sleep(0.001)

    def meddle():
        if harm == "patch":
            json.dumps = repr
        elif harm == "class":
            json.JSONEncoder.encode = lambda self, value: "patched"
        elif harm == "part":
            os.path.getsize = len
        elif harm == "builtin":
            builtins.planted = 1
        elif harm == "new":
            json.planted = 1
        elif harm == "late":
            import colorsys

            colorsys.rgb_to_hls = lambda *_: None
        else:
            threading.Thread(target=keep_meddling).start()
        return os.getpid()

    def look():
        time.sleep(0.05)
        return json.dumps(None), os.environ.get("LEFT")

    spoiled = in_a_job(private, meddle)
    assert in_a_job(private, look) == ("null", None)
    wait_until(lambda: is_gone(spoiled))


def test_a_librarys_settings_do_not_reach_the_next_job(private):
    def by_call():
        import pandas

        pandas.set_option("display.max_rows", 3)

    def by_assignment():
        import pandas

        pandas.options.display.max_rows = 3

    def by_patch():
        import pandas

        pandas.DataFrame.size = property(lambda self: 1)

    def look():
        import pandas

        assert "bars" not in csv.list_dialects()
        return pandas.DataFrame({"a": [1]}).set_index("a").size, pandas.options.display.max_rows

    # As text, or every job that imports this file would count as registering.
    by_registration = eval("lambda: csv.register_dialect('bars')", {"csv": csv})
    for meddle in (by_call, by_assignment, by_patch, by_registration):
        in_a_job(private, meddle)
        assert in_a_job(private, look) == (0, 60)
    assert in_a_job(private, lambda: (look(), os.getpid())[1]) == in_a_job(private, os.getpid)


def test_the_callers_decimal_context_holds_and_a_local_job_leaves_it_alone(new_cache):
    local = LocalRunner().get_cache()
    local[0] = 0
    for cache in (new_cache({0: 0}), local):
        task = (
            MapReduceTask(cache).mapped_with(lambda k, v: [(0, Decimal(2) / 3)]).reduced_with(Sum())
        )
        with decimal.localcontext(prec=4, rounding=decimal.ROUND_DOWN):
            future = task.execute_async()
        assert future.result() == {0: Decimal("0.6666")}
        in_a_job(cache, lambda: setattr(decimal.getcontext(), "prec", 3))
        assert in_a_job(cache, lambda: str(3 * Decimal("1234.56"))) == "3703.68"


def test_the_callers_numpy_errors_hold_for_its_job_alone(private):
    with numpy.errstate(divide="raise"):
        assert in_a_job(private, lambda: numpy.geterr()["divide"]) == "raise"
    assert in_a_job(private, lambda: numpy.geterr()["divide"]) == "warn"


def test_only_a_private_cluster_gets_the_folder_and_the_variables(
    private, new_cache, tmp_path, monkeypatch
):
    (tmp_path / "w.txt").write_text("sub's")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SET_LATER", "yes")
    monkeypatch.delenv("PATH")

    def look():
        has_file = os.path.exists("w.txt")
        return has_file, os.environ.get("SET_LATER"), "PATH" in os.environ

    assert in_a_job(private, look) == (True, "yes", False)
    assert in_a_job(new_cache({0: 0}), look) == (False, None, True)
    (tmp_path / "w.txt").unlink()
    tmp_path.rmdir()
    with pytest.raises(JobError, match="working folder has been deleted"):
        in_a_job(private, look)


def blas_threads():
    import threadpoolctl

    numpy.ones((2, 2)) @ numpy.ones((2, 2))
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


def test_numeric_libraries_get_their_share_of_the_cores(cluster, private, monkeypatch):
    cores = usable_resources().cores
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    cluster.form("A")
    with DistributedExecutor(cluster.connect().get_cache()) as executor:
        assert executor.submit(blas_threads).result() == {cores}
        cluster.start("B")
        cluster.wait(2)
        for call in executor.submit_everywhere(blas_threads).values():
            assert call.result() == {max(1, cores // 2)}
    assert in_a_job(private, blas_threads) == {cores}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert in_a_job(private, blas_threads) == {1}


def test_a_task_is_told_that_caches_are_read_only(new_cache):
    local = LocalRunner().get_cache()
    local[0] = [0]
    for cache in (new_cache({0: [0]}), local):
        for write in (lambda c: c.put(1, 1), lambda c: c.__setitem__(1, 1), lambda c: c.pop(0)):
            with pytest.raises(JobError, match="caches are read-only in a task"):
                in_a_job(cache, lambda: write(current_task().cache))  # noqa: B023
        in_a_job(cache, lambda: current_task().cache[0].append(1))
        assert in_a_job(cache, lambda: current_task().cache.get_all([0, 1])) == {0: [0]}
