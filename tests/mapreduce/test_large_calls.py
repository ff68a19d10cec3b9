"""Large arguments, results and captured values, and joblib on top of them."""

import decimal
import functools
import os
import threading

import joblib
import numpy
import pytest
from joblib import Parallel, delayed

from gridnode.mapreduce import DistributedExecutor, JobError, JoblibBackend, current_task
from gridnode.mapreduce.messages.status import ListActivity
from gridnode.node import LimitError
from gridnode.transport.encoding import pieces
from gridnode.transport.encoding.code import dump_code
from harness.waiting import wait_until


def values_received(cluster):
    return [node.log.count("received a large value") for node in cluster.nodes.values()]


def test_past_the_limit_of_a_value_both_ways_and_as_it_was_when_submitted(cache):
    array = numpy.arange(10_000_000.0)
    with DistributedExecutor(cache) as executor:
        future = executor.submit(lambda given: given.__iadd__(1), array)
        array[:] = 0
        assert numpy.array_equal(future.result(), numpy.arange(1.0, 10_000_001))


class Model:
    def __init__(self):
        self.words = {f"{os.getpid()} {id(self)} {n}": (n, "word") for n in range(60_000)}


@pytest.mark.parametrize(
    "make",
    [lambda: numpy.random.rand(300_000), lambda: os.urandom(2 << 20), Model, lambda: Model().words],
)
def test_one_large_argument_of_many_calls_travels_to_each_node_once(trio, cache, make):
    large, before = make(), values_received(trio)

    def name_of(small, given):
        return small, type(given).__name__

    with DistributedExecutor(cache) as executor:
        smalls = [[str(n)] * n + list(map(str, range(n))) for n in range(6)]
        futures = [
            executor.submit_to(n, name_of, s, large) for n, s in zip("ABCABC", smalls, strict=True)
        ]
        futures.append(executor.submit(functools.partial(name_of, given=large), []))
        assert executor.submit(lambda pair: name_of(*pair), (0, large)).result()[0] == 0
        assert [f.result() for f in futures] == [(s, type(large).__name__) for s in [*smalls, []]]
    assert values_received(trio) == [count + 1 for count in before]


def test_no_call_sees_what_another_did_to_it_and_objects_stay_shared(cache):
    array, nodes = numpy.zeros(300_000), [[n] for n in range(200_000)]

    def change(given, twin, all_nodes, node):
        given += 1
        return twin[0], all_nodes[5] is node, current_task().files

    with DistributedExecutor(cache) as executor:
        futures = [executor.submit_to("A", change, array, array, nodes, nodes[5]) for _ in range(3)]
        assert [future.result() for future in futures] == [(1, True, {})] * 3


def test_a_job_captures_more_than_a_value_may_be(manager):
    table = numpy.arange(9_000_000)
    assert sorted(manager.stream([5, 8_999_999]).map(lambda n: int(table[n]))) == [5, 8_999_999]


def test_the_limit(monkeypatch):
    monkeypatch.setattr(pieces, "MAX_SHIPPED_BYTES", 3 << 20)
    for large in (bytes(4 << 20), numpy.zeros(1 << 20)):
        with pytest.raises(LimitError, match="past 2 GiB"):
            dump_code(large, None)


@pytest.fixture
def on_grid(cache):
    with joblib.parallel_config(backend=JoblibBackend(cache)):
        yield


def test_a_grid_search_equals_a_local_one(cache):
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    def search():
        grid = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": range(1, 7)})
        return grid.fit(*make_classification(200, random_state=0)).cv_results_["mean_test_score"]

    with joblib.parallel_config(backend=JoblibBackend(cache)):
        on_the_grid = search()
    assert list(on_the_grid) == list(search())


@pytest.mark.usefixtures("on_grid")
def test_nested_calls_run_in_workers_with_the_callers_context():
    def inner(n, m):
        return current_task().node_name in "ABC", decimal.Decimal(n) / m

    def outer(n):
        return Parallel(n_jobs=2)(delayed(inner)(n, m) for m in (3, 7))

    with decimal.localcontext(prec=3):
        expected = [[(True, decimal.Decimal(n) / m) for m in (3, 7)] for n in range(50)]
        assert list(Parallel(return_as="generator")(map(delayed(outer), range(50)))) == expected


@pytest.mark.usefixtures("on_grid")
def test_errors_reach_the_caller_from_late_batches_too():
    with pytest.raises(ZeroDivisionError):
        Parallel()(delayed(divmod)(1, n) for n in range(-50, 1))
    with pytest.raises(JobError, match="cannot be sent"):
        Parallel()(delayed(str)(n or threading.Lock()) for n in range(-200, 1))
    assert Parallel()(delayed(abs)(n) for n in (-1, -2)) == [1, 2]


def test_an_error_stops_the_calls_that_are_running_and_no_others(manager, cache, gate):
    backend = JoblibBackend(cache)
    others = Parallel(2, backend, return_as="generator")([delayed(gate.pass_through)()])
    wait_until(gate.waiting)
    with pytest.raises(ZeroDivisionError):
        Parallel(3, backend)([delayed(lambda: threading.Event().wait())(), delayed(divmod)(1, 0)])
    gate.open()
    assert list(others) == [None]
    wait_until(lambda: not manager.gateway.ask(ListActivity()).jobs)


def test_a_parallel_that_has_failed_can_be_used_again(cache):
    parallel = Parallel(backend=JoblibBackend(cache))
    for _ in range(12):
        with pytest.raises(ZeroDivisionError):
            parallel(delayed(divmod)(1, n) for n in range(-3, 40))
        assert parallel(delayed(abs)(-n) for n in range(5)) == [0, 1, 2, 3, 4]


@pytest.mark.usefixtures("on_grid")
def test_a_write_to_a_memory_map_is_an_error_as_it_would_be_lost(tmp_path):
    shared = numpy.memmap(tmp_path / "map", "i8", "w+", shape=4)
    shared[:] = 7
    assert Parallel()([delayed(sum)(shared)]) == [28]
    with pytest.raises(ValueError, match="read-only"):
        Parallel()([delayed(lambda out: out.fill(1))(numpy.asarray(shared))])
