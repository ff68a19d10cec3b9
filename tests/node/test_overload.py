"""Nodes under more than they can take at once."""

import platform
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gridnode.node.client import direct
from gridnode.node.daemon.admission import LIMIT_BYTES
from gridnode.node.operations import Get, Put, Request
from gridnode.transport.encoding.keys import encode_key, segment_of
from gridnode.transport.errors import MemoryFullError
from gridnode.transport.wire.blocking import BlockingLink
from gridnode.transport.wire.frames import HEADER, REQUEST
from harness.memory import peak_bytes
from harness.waiting import wait_until

MB = 1_000_000


def peak_of(nodes):
    return max(peak_bytes(psutil.Process(node.pid)) for node in nodes)


@pytest.mark.parametrize("goes_direct", [False, True])
def test_forty_threads_read_one_large_value(cluster, monkeypatch, goes_direct):
    monkeypatch.setattr(direct, "_OPERATIONS_BEFORE_ROUTES", 1 if goes_direct else 10**9)
    nodes, value = cluster.form("AB"), bytes(range(250)) * (30 * MB // 250)
    caches = [cluster.connect(name).get_cache() for name in "AB"]  # one is not its primary
    caches[0].put("hot", value)
    with ThreadPoolExecutor(40) as threads:
        assert all(threads.map(lambda n: caches[n // 40].get("hot") == value, range(80)))
    assert peak_of(nodes) < 500 * MB


def test_large_writes_wait_their_turn(make_cluster):
    cluster = make_cluster(container={"memory": {"maxSize": "1GB"}})
    nodes, cache = cluster.form("AB"), cluster.connect("A").get_cache()
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda n: cache.put(n % 2, bytes([n % 2]) * 30 * MB), range(32)))
    assert cache.get_all([0, 1]) == {n: bytes([n]) * 30 * MB for n in (0, 1)}
    assert peak_of(nodes) < 600 * MB


def test_callers_that_stall_in_their_turn_hold_up_nobody_for_long(make_cluster):
    # The wait is longer than a caller bears silence, so only keepalives see it through.
    cluster = make_cluster(jgroups={"FD_ALL": {"interval": "200ms", "timeout": "2s"}})
    cluster.form("A")
    cache, value = cluster.connect().get_cache(), bytes(40 * MB)
    cache.put("large", value)
    key = encode_key("large")
    read = Request("default", 256, {segment_of(key, 256): Get([key], LIMIT_BYTES)})
    with cache.gateway.connection() as sending, cache.gateway.connection() as reading:
        sending.socket.sendall(HEADER.pack(LIMIT_BYTES, REQUEST, 1) + bytes(1000))
        reading.write(REQUEST, 1, read)
        cache.put("other", value)
        assert cache.get("other") == value
        for link in (sending, reading):
            link.socket.shutdown(socket.SHUT_RDWR)


def test_entries_that_are_loaded_again_and_again_count_once(make_cluster):
    cluster = make_cluster(container={"memory": {"maxSize": "8MB"}})
    cluster.form("AB")
    cache = cluster.connect().get_cache()
    for number in range(8):
        cache.put_all(dict.fromkeys(range(25_000), bytes([number]) * 100))
    assert dict(cache.items()) == dict.fromkeys(range(25_000), bytes([7]) * 100)
    with pytest.raises(MemoryFullError):
        cache.put_all(dict.fromkeys(range(200_000), bytes(100)))


def test_what_is_kept_for_callers_that_have_gone_is_counted(cluster):
    cluster.form("A")
    for _ in range(20):
        with cluster.connect() as manager:
            manager.get_cache().put_all(dict.fromkeys(range(3000), 0))
            manager.get_cache().clear()
    wait_until(lambda: cluster.status()["caches"]["default"]["stored_bytes"] == 0)
    assert 20 * 256 * 150 < cluster.status()["members"][0]["stored_bytes"] < 20 * 256 * 250


def test_a_dump_whose_entries_each_have_an_expiry_is_restored_in_batches(cluster):
    cluster.form("A")
    cache = cluster.connect().get_cache()
    for number in range(600):
        cache.put(number, number, lifespan=1000 + number)
    cluster.run("dump", "all.dump")
    counted = cluster.script("""
        import atexit, sys
        from gridnode.node.cli.main import main
        from gridnode.node.client.connections import Connections

        perform, requests = Connections.perform, []
        Connections.perform = lambda *arguments: requests.append(1) or perform(*arguments)
        atexit.register(lambda: print(len(requests)))
        sys.argv[1:] = ["load", "all.dump", "--replace"]
        main()
    """)
    assert int(counted.stdout.split()[-1]) < 10
    assert dict(cache.items()) == {number: number for number in range(600)}


def test_a_busy_caller_goes_straight_to_each_primary_and_rides_through_its_death(
    cluster, monkeypatch
):
    _, _, last = cluster.form("ABC")
    cache, asked, write = cluster.connect("A").get_cache(), [], BlockingLink.write
    for number in range(100):
        cache.put(number, 0)

    def noting(link, kind, call, message):
        if isinstance(message, Request) and isinstance(*message.operations.values(), Get | Put):
            asked.append(link.socket)
        write(link, kind, call, message)

    monkeypatch.setattr(BlockingLink, "write", noting)
    assert [cache.get(number) for number in range(100)] == [0] * 100
    assert len(asked) == 100 and len(set(asked)) == 3
    assert {each.family for each in asked} == {socket.AF_UNIX}
    monkeypatch.undo()
    last.kill()
    assert all(cache.replace(number, 0, 1) for number in range(100))
    assert dict(cache.items()) == dict.fromkeys(range(100), 1)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can be asked to")
def test_the_memory_of_a_cleared_cache_goes_back_to_the_host(cluster):
    (node,) = cluster.form("A")
    cache, process = cluster.connect().get_cache(), psutil.Process(node.pid)
    empty = process.memory_info().rss
    cache.put_all(dict.fromkeys(range(200_000), bytes(1000)))
    assert process.memory_info().rss > empty + 200 * MB
    cache.clear()
    wait_until(lambda: process.memory_info().rss < empty + 40 * MB)
