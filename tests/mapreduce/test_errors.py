"""When users' code is wrong: a prompt error that says where, and never part of a result."""

import os
import signal
import sys
import threading

import pytest

from gridnode.mapreduce import (
    DistributedExecutor,
    JobError,
    Mapper,
    MapReduceTask,
    Sum,
    current_task,
)


@pytest.fixture
def numbers(new_cache):
    return new_cache({number: number for number in range(1, 101)})


def summing(cache, mapper):
    return MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum())


def holding_a_lock():
    error = RuntimeError("stuck")
    error.lock = threading.Lock()
    raise error


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: {}["nope"], "KeyError: 'nope'"),
        (holding_a_lock, "RuntimeError: stuck"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: next(iter(())), "StopIteration"),
    ],
)
@pytest.mark.parametrize("stage", ["mapper", "reducer"])
def test_the_error_names_type_message_key_node_and_line(numbers, fault, words, stage):
    def mapper(key, value, collector):
        collector.emit(key, fault() if key == 42 and stage == "mapper" else value)

    def reducer(key, values):
        return fault() if key == 42 else 0

    with pytest.raises(
        JobError, match=rf"the {stage} failed on the key 42 on node [ABC]"
    ) as caught:
        MapReduceTask(numbers).mapped_with(mapper).reduced_with(reducer).execute()
    text = str(caught.value)
    assert words in text and f'File "{__file__}"' in text and "fault() if key == 42" in text
    assert "worker/" not in text


@pytest.mark.parametrize(
    ("mapper", "words"),
    [
        (Mapper(), "no method `map`"),
        (Mapper, r"pass Mapper\(\)"),
        (lambda value: [], "takes"),
        (lambda k, v, collector: (yield k, v), "would emit nothing"),
        (lambda k, v, collector: [(k, v)], "would be ignored"),
        (lambda k, v, c: (c.emit(k, v) for _ in "a"), "would be ignored"),
        (lambda k, v: None, "must yield pairs"),
        (lambda k, v: ["ab", "cd"], "pairs, not 'ab'"),
        (lambda k, v, collector: collector.emit_all("word", 1), "not one string"),
        (lambda k, v: [([k], 1)], "list"),
        (lambda k, v: [(float("nan") if k == 7 else k, 2)], "on the key 7 .*NaN"),
        (lambda k, v: [(object(), 1)], "type object"),
        (lambda k, v: [(k, threading.Lock())], "cannot be pickled"),
        (lambda k, v: __import__("absent_package"), r"(?s)absent_package.*Install.*node [ABC]"),
    ],
)
def test_a_shape_that_cannot_work_is_refused(numbers, mapper, words):
    with pytest.raises(JobError, match=words):
        summing(numbers, mapper).execute()


@pytest.mark.parametrize("skip_limit", [0, 5])
def test_an_emit_from_cleanup_is_an_error_and_not_a_smaller_count(numbers, skip_limit):
    class Hoarder(Mapper):
        def map(self, key, value, collector):
            self.collector = collector

        def cleanup(self, context):
            self.collector.emit("late", 1)

    with pytest.raises(JobError, match=r"cleanup failed.*use a combiner"):
        summing(numbers, Hoarder()).skip_bad_records(skip_limit).execute()
    with pytest.raises(JobError, match="`cleanup` yields"):
        summing(numbers, lambda k, v: []).with_hooks(cleanup=lambda context: (yield)).execute()


def test_other_mistakes(numbers):
    with pytest.raises(JobError, match="reduced_with"):
        MapReduceTask(numbers).mapped_with(lambda k, v: []).execute()
    with pytest.raises(JobError, match="yields"):
        MapReduceTask(numbers).reduced_with(lambda key, values: (yield 1))
    with pytest.raises(JobError, match="current_task"):
        summing(numbers, lambda k, v: [(k, numbers[k])]).execute()
    with pytest.raises(JobError, match="only in code that a job is running"):
        current_task()
    split = summing(numbers, lambda k, v: [("k", v)]).partitions(3)
    with pytest.raises(JobError, match="two partitions"):
        split.partitioned_with(lambda key, n: "ABC".index(current_task().node_name)).execute()
    with pytest.raises(JobError, match="partition 3"):
        split.partitioned_with(lambda key, n: n).execute()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_that_dies_once_changes_nothing(numbers, tmp_path):
    def mapper(key, value):
        current_task().counter("seen").increment()
        yield "sum", value
        if key == 42 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()

    task = summing(numbers, mapper)
    assert task.execute() == {"sum": 5050}
    assert task.counters["seen"] == task.counters["gridnode.map_input_records"] == 100
    assert task.counters["gridnode.retries"] == 1


@pytest.mark.parametrize("part", ["mapper", "reducer"])
def test_a_record_that_always_kills_fails_the_job_and_nothing_else(numbers, part):
    task = MapReduceTask(numbers).mapped_with(
        lambda k, v: [(k, die() if (k, part) == (42, "mapper") else v)]
    )
    task.reduced_with(lambda key, values: die() if key == 42 else 0)
    with pytest.raises(JobError, match=rf"{part} failed on the key 42 .*SIGKILL, 3 times"):
        task.execute()
    assert summing(numbers, lambda k, v: [("sum", v)]).execute() == {"sum": 5050}


def test_a_setup_that_always_kills_fails_the_job(new_cache):
    task = summing(new_cache({1: 1}), lambda k, v: []).with_hooks(setup=lambda context: os._exit(7))
    with pytest.raises(JobError, match="status 7 outside any record"):
        task.execute()


def test_bad_records_are_skipped_whole_and_reported(numbers, capsys):
    def mapper(key, value):
        current_task().counter("seen").increment()
        yield "sum", value
        if key == 7:
            die()
        assert key not in (8, 9), "bad"

    task = summing(numbers, mapper).skip_bad_records(3)
    assert task.execute() == {"sum": 5050 - 7 - 8 - 9}
    reasons = {record.key: record.reason for record in task.skipped}
    assert (
        sorted(reasons) == ["7", "8", "9"] and "SIGKILL" in reasons["7"] and "bad" in reasons["8"]
    )
    assert task.counters["seen"] == 97 and capsys.readouterr().err.count("skipped the map") == 3
    with pytest.raises(JobError, match="more than 2 records are bad"):
        task.skip_bad_records(2).execute()


def test_the_causes_of_an_exception_are_shown_and_kept(new_cache):
    def fail(*_):
        try:
            {}["missing"]
        except KeyError as error:
            try:
                raise OSError("in between") from error
            except OSError:
                raise ValueError("last")  # noqa: B904

    cache, story = (
        new_cache({0: 0}),
        r"(?s)last.*While handling: OSError.*Caused by: KeyError.*{}\[",
    )
    with pytest.raises(JobError, match=story) as raised:
        MapReduceTask(cache).mapped_with(fail).reduced_with(Sum()).execute()
    with DistributedExecutor(cache) as executor:
        for error in (raised.value.__cause__, executor.submit(fail).exception()):
            assert repr(error.__context__.__cause__) == "KeyError('missing')"


def test_a_returned_pair_is_not_taken_for_two(new_cache):
    task = MapReduceTask(new_cache({"bolt": 3})).reduced_with(Sum())
    with pytest.raises(JobError, match="yield each pair, or return a list"):
        task.mapped_with(lambda item, units: ((item, "2013"), (1, units))).execute()
