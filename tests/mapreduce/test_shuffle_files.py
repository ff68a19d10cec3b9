"""A host's workers write and read large outputs themselves, in their nodes' files."""

import asyncio
import os
import random
import sys
import tempfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gridnode.mapreduce import MapReduceTask
from gridnode.mapreduce.agent.feeds import fetch, shuffle_feed
from gridnode.mapreduce.agent.shuffle import ShuffleSpace, ShuffleStore
from gridnode.mapreduce.messages.tasks import TaskInput
from gridnode.transport.host.shared_files import SharedFile
from harness.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

SEEDS = range(600)
EXPECTED = {seed: zlib.crc32(random.Random(seed).randbytes(100_000)) for seed in SEEDS}


def shuffling(cache, distribute=True):
    cache.put_all(dict.fromkeys(SEEDS))
    task = MapReduceTask(cache, distribute)
    return task.mapped_with(lambda seed, _: [(seed, random.Random(seed).randbytes(100_000))])


def memory_files(node):
    paths = [f"/proc/{node.pid}/fd/{name}" for name in os.listdir(f"/proc/{node.pid}/fd")]
    return [path for path in paths if "memfd:shuffle" in os.path.realpath(path)]


def bytes_read(nodes):
    """By their own threads: a process's count takes in the workers that have ended."""
    paths = [path for node in nodes for path in Path(f"/proc/{node.pid}/task").glob("*/io")]
    return sum(int(path.read_text().split()[1]) for path in paths)


def test_nodes_copy_little_of_a_large_shuffle_and_keep_no_file(cluster):
    nodes = cluster.form("ABC")  # the shared ones also read for their upkeep
    task = shuffling(cache := cluster.connect().get_cache())
    empty = MapReduceTask(cache, True).mapped_with(lambda *_: []).reduced_with(lambda *_: 0)
    empty.execute()  # the first job brings imports and this package
    start = bytes_read(nodes)
    empty.execute()
    before = bytes_read(nodes)
    for_any_job = before - start  # the variables of all test modules travel with it
    task.reduced_with(lambda _, values: zlib.crc32(next(values)))
    assert task.execute() == EXPECTED
    copied = bytes_read(nodes) - before - for_any_job
    assert copied < 0.75 * task.counters["gridnode.shuffle_bytes"]
    assert task.counters["gridnode.spilled_bytes"] == 0
    wait_until(lambda: not any(map(memory_files, nodes)))


def test_output_that_a_reducer_finds_cut_is_made_again(trio, cache, tmp_path):
    nodes, once = [SimpleNamespace(pid=node.pid) for node in trio.nodes.values()], tmp_path / "once"

    def digest(_, values):
        if not once.exists():
            once.touch()
            for path in [path for node in nodes for path in memory_files(node)]:
                os.truncate(path, 100)
        return zlib.crc32(next(values))

    task = shuffling(cache, distribute=False).partitions(4).reduced_with(digest)
    assert task.execute() == EXPECTED
    assert task.counters["gridnode.retries"] > 0


def test_a_file_that_has_taken_anothers_descriptor_is_not_opened():
    with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second:
        shared, other = SharedFile.of(first), SharedFile.of(second)
        assert shared.is_within_reach()
        os.dup2(second.fileno(), first.fileno())
        assert other.is_within_reach() and not shared.is_within_reach()


def test_chunks_come_whole_from_a_node_whose_files_are_out_of_reach(tmp_path):
    chunks = [bytes([number]) * 1_500_000 for number in range(4)]

    async def request(_, fetch):
        read = await store.read(fetch.attempt, 0, fetch.start, as_extents=bool(fetch.boot_id))
        if fetch.boot_id:
            read.chunks = [replace(e, file=replace(e.file, token=b"other")) for e in read.chunks]
        return read

    async def fetched():
        store.begin(7)
        for chunk in chunks:
            (extent,) = store.allot(7, [(0, len(chunk))])
            with extent.file.open() as file:
                os.pwrite(file.fileno(), chunk, extent.offset)
        assert store.spilled_bytes(7) == 3_000_000
        grid = SimpleNamespace(request=request)
        feed = shuffle_feed(lambda *asked: fetch(grid, *asked), "", TaskInput(0, [(1, 7)]))
        result = [chunk async for some in feed for chunk in some.chunks]
        store.drop_all()
        return result

    store = ShuffleStore(ShuffleSpace(3_000_000, tmp_path, "A"))
    assert asyncio.run(fetched()) == chunks
