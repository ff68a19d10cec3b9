import os
import signal
from collections import Counter
from concurrent.futures import Executor

import pytest

from gridnode.mapreduce import DistributedExecutor, JobError, MapReduceTask, current_task


def where():
    return current_task().node_name


def test_it_is_an_executor(cache):
    with DistributedExecutor(cache) as executor:
        assert isinstance(executor, Executor)
        assert list(executor.map(pow, range(40), [2] * 40)) == [n * n for n in range(40)]
        assert executor.submit(int, "11", base=2).result() == 3
        with pytest.raises(ZeroDivisionError):
            executor.submit(lambda: 1 / 0).result()
    with pytest.raises(RuntimeError, match="shutdown"):
        executor.submit(where)


def test_choosing_the_node(cache):
    cache.put_all(dict.fromkeys(range(30), "v"))
    reducing = MapReduceTask(cache, True).mapped_with(lambda k, v: [(k, v)])
    owners = reducing.reduced_with(lambda key, values: where()).execute()
    with DistributedExecutor(cache) as executor:
        assert set(Counter(executor.submit(where).result() for _ in range(6))) == {"A", "B", "C"}
        assert executor.submit_to("B", where).result() == "B"
        assert {key: executor.submit_to_owner(key, where).result() for key in cache} == owners
        assert {n: f.result() for n, f in executor.submit_everywhere(where).items()} == {
            n: n for n in "ABC"
        }
        assert executor.submit(lambda: current_task().cache[3]).result() == "v"
        with pytest.raises(JobError, match="no member is named 'Z'"):
            executor.submit_to("Z", where).result()


def test_it_retries_only_when_asked(cache, tmp_path):
    def dies_the_first_time(name):
        with (tmp_path / name).open("a") as runs:
            runs.write("x")
        if (tmp_path / name).read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        return (tmp_path / name).read_text()

    with DistributedExecutor(cache) as executor, pytest.raises(JobError, match="SIGKILL"):
        executor.submit(dies_the_first_time, "once").result()
    assert (tmp_path / "once").read_text() == "x"
    with DistributedExecutor(cache, retries=1) as executor:
        assert executor.submit(dies_the_first_time, "twice").result() == "xx"
