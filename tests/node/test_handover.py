"""A leaving node does not discard what another could take."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridnode.node import CacheManager, DataLostError
from harness.cluster import BRISK
from harness.waiting import wait_until

ENTRIES = {number: -number for number in range(2000)}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(cache={"owners": 1}, jgroups=BRISK)


def filled(cluster, name):
    (node,) = cluster.form(name)
    cluster.connect().get_cache().put_all(ENTRIES)
    return node


@pytest.mark.parametrize("name", ["A", "B"])
def test_a_node_waits_for_one_that_was_only_just_launched(cluster, name):
    b = filled(cluster, "B")
    cluster.start(name)
    assert b.stop() == 0
    assert cluster.connect().get_cache() == ENTRIES and "discards" not in b.log


@pytest.mark.parametrize("fate", ["thaws", "dies"])
def test_a_node_waits_for_one_that_is_slow_to_start(cluster, fate):
    b = filled(cluster, "B")
    b.signal(signal.SIGSTOP)  # so that A cannot get in before it is frozen
    a = cluster.start("A")
    a.wait_for_log("address")
    a.signal(signal.SIGSTOP)
    b.signal(signal.SIGTERM)
    b.signal(signal.SIGCONT)
    b.wait_for_log("waiting to hand over")
    if fate == "thaws":
        a.signal(signal.SIGCONT)
        assert b.process.wait(60) == 0 and cluster.connect().get_cache() == ENTRIES
    else:
        a.kill()
        assert b.process.wait(60) == 1 and "was to take the data has gone" in b.log


@pytest.mark.parametrize("fate", ["thaws", "dies", "is replaced"])
def test_the_receiver_fails_in_mid_handover(cluster, fate):
    b = filled(cluster, "B")
    a = cluster.start("A")
    cluster.wait(2)
    manager = cluster.connect("B")
    own = {member["name"]: member["entries"] for member in cluster.status()["members"]}["B"]
    a.signal(signal.SIGSTOP)
    b.signal(signal.SIGTERM)
    b.wait_for_log("waiting to hand over")
    if fate == "thaws":
        a.signal(signal.SIGCONT)
        assert b.process.wait(60) == 0 and manager.get_cache() == ENTRIES
        return
    a.kill()
    if fate == "dies":
        assert b.process.wait(60) == 1 and f"discards {own:,} entries" in b.log
        return
    cluster.start("C")
    assert b.process.wait(60) == 0
    cluster.run("accept-loss")
    kept = dict(cluster.connect().get_cache().items())
    assert len(kept) == own and kept.items() <= ENTRIES.items()


def test_a_second_signal_ends_the_wait(cluster):
    b = filled(cluster, "B")
    a = cluster.start("A")
    cluster.wait(2)
    a.signal(signal.SIGSTOP)
    b.signal(signal.SIGTERM)
    b.wait_for_log("leaving")
    assert b.stop() == 1 and "a second signal came" in b.log


@pytest.mark.parametrize("victim", [0, 1])
def test_a_script_waits_for_a_new_node_too_and_hears_of_a_failed_handover(
    cluster, monkeypatch, capfd, victim
):
    monkeypatch.setenv("XDG_STATE_HOME", str(cluster.home()))
    with CacheManager(cluster.config) as first:
        first.get_cache().put_all(ENTRIES)
        a = cluster.start("A")
    assert cluster.connect().get_cache() == ENTRIES
    second = CacheManager(cluster.config, name="second")
    pid = cluster.wait(2)["members"][victim]["pid"]
    a.signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        stopping = threads.submit(second.stop)
        wait_until(lambda: "waiting to hand over" in capfd.readouterr().err)
        os.kill(pid, signal.SIGKILL)
    assert isinstance(stopping.exception(), DataLostError)


def test_a_script_hears_that_its_member_was_killed_earlier(cluster, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(cluster.home()))
    manager = CacheManager(cluster.config)
    os.kill(cluster.wait(1)["members"][0]["pid"], signal.SIGKILL)
    assert manager.wait(60)
    with pytest.raises(DataLostError, match="was killed"):
        manager.stop()
