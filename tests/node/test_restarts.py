"""Data outlives real nodes, however they stop and in whatever order they come back."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
import urllib.request

import pytest

from gridnode.node import DataLostError, DiskFullError, NoQuorumError, UnavailableError
from gridnode.node.cli.operate import status_of, wait_for_nodes
from harness import damage
from harness.cluster import BRISK, GRIDNODE
from harness.waiting import wait_until

ENTRIES = {number: f"value {number}" * 4 for number in range(20_000)}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(persistent=True, jgroups=BRISK)


def settled(manager, count):
    return wait_for_nodes(manager, count, time.monotonic() + 30)


def metric(member, name):
    with urllib.request.urlopen(member.console.partition("?")[0] + "metrics") as reply:
        return float(re.search(rf"^gridnode_{name} (.*)", reply.read().decode(), re.M)[1])


def test_unnamed_nodes_find_their_data_after_every_kind_of_stop(cluster):
    def start(count):
        return [cluster.spawn(GRIDNODE, stderr=subprocess.DEVNULL) for _ in range(count)]

    nodes = start(3)
    names = {member["name"] for member in cluster.wait(3)["members"]}
    manager = cluster.connect()
    cache, other = manager.get_cache(), manager.get_cache("other")
    cache.put_all(ENTRIES)
    del cache[7]
    other.put_all({"lasting": 1, "large": bytes(300_000)}, lifespan=3600)
    other.put("brief", 2, lifespan=1)
    expected = {key: value for key, value in ENTRIES.items() if key != 7}

    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for node in nodes:
            node.send_signal(signum)
    nodes = [node.wait() for node in nodes] and start(1)
    wait_until(lambda: cluster.run("status", check=False).returncode == 0)
    with pytest.raises(NoQuorumError, match=r"it awaits .* gridnode declare-dead") as refusal:
        cache.get(1)
    assert all(name in str(refusal.value) for name in names)
    nodes += start(2)
    assert {member.name for member in settled(manager, 3).members} == names
    assert (cache, other) == (expected, {"lasting": 1, "large": bytes(300_000)})

    cluster.run("shutdown")
    assert [node.wait(30) for node in nodes] == [0, 0, 0]
    nodes = start(3)
    cluster.wait(3)
    assert [metric(m, "segments_received_total") for m in settled(manager, 3).members] == [0, 0, 0]
    for node in nodes:  # the last is left with all of the data
        node.terminate()
        assert node.wait(30) == 0
    assert len(list(cluster.data_folder().glob("*/log.sqlite"))) == 1
    start(1)
    cluster.wait(1)
    assert cache == expected


def test_a_pair_outlives_either_and_the_other_fetches_only_what_it_missed(cluster):
    cluster.form("AB")
    manager, expected = cluster.connect(), dict(ENTRIES)
    cache = manager.get_cache()
    cache.put_all(ENTRIES)
    for name in "AB":
        cluster.nodes[name].kill()
        for key in range(500):
            cache[key] = expected[key] = name
        cluster.start(name)
        (member,) = [each for each in settled(manager, 2).members if each.name == name]
        assert metric(member, "segments_received_total") == 0
    cluster.nodes["A"].kill()
    cache["last"] = expected["last"] = "only B has this"
    cluster.nodes["B"].kill()
    cluster.start("A").wait_for_log("it awaits B")
    cluster.start("Z").wait_for_log("waiting")  # and founds nothing
    assert "it awaits B" in cluster.fails("get", "last", "--node", "A")
    cluster.start("B")
    settled(manager, 3)
    assert cache == expected


def test_a_folder_that_has_handed_over_says_where_the_cluster_went(cluster):
    cluster.form("AB")
    cluster.run("put", "k", "v")
    assert cluster.nodes["A"].stop() == 0
    cluster.nodes["B"].kill()
    assert sorted(os.listdir(cluster.data_folder("A"))) == ["lock", "record0", "record1"]
    cluster.start("Z").wait_for_log("in the folders of A, B")
    cluster.start("A").wait_for_log("it awaits B")
    cluster.nodes["A"].stop()
    cluster.start("B")
    cluster.wait(2)
    assert cluster.run("get", "k").stdout == "v\n"


def test_gridnode_cluster_with_fewer_nodes_names_those_that_it_lacks(make_cluster):
    cluster = make_cluster(persistent=True, jgroups=BRISK, cache={"owners": 1})
    command = cluster.spawn([*GRIDNODE, "cluster", "--nodes", 3], stderr=subprocess.DEVNULL)
    cluster.wait(3)
    manager = cluster.connect()
    manager.get_cache().put_all(ENTRIES)
    command.terminate()
    assert command.wait(30) == 0
    command = cluster.spawn([*GRIDNODE, "cluster", "--nodes", 2], stderr=subprocess.DEVNULL)
    wait_until(lambda: "unavailable" in cluster.run("status", check=False).stdout)
    (missing,) = set("ABC") - set(manager.members)
    with pytest.raises(UnavailableError, match=rf"\({missing}\) is out of reach; start"):
        len(manager.get_cache())
    assert "gridnode shutdown" in cluster.fails("wipe", "--yes")

    cluster.run("declare-dead", missing)
    cluster.start(missing).wait_for_log("a copy is set aside")
    with pytest.raises(DataLostError):
        len(manager.get_cache())
    (aside,) = cluster.data_folder(".set-aside").iterdir()
    assert any((aside / "blocks").iterdir())
    cluster.shut_down()
    assert command.wait(30) == 0


def test_a_script_finds_what_its_last_run_stored(cluster):
    script = """
        from gridnode.node import CacheManager
        with CacheManager("infinispan.yaml") as manager:
            cache = manager.get_cache()
            print(cache.get("runs"))
            cache["runs"] = cache.get("runs", 0) + 1
    """
    assert [cluster.script(script).stdout for _ in range(2)] == ["None\n", "1\n"]


def test_the_data_follows_new_settings_and_a_dump_takes_it_to_other_segments(make_cluster):
    cluster = make_cluster(persistent=True, cache={"owners": 1})
    container = cluster.settings["cacheContainer"]
    cluster.form("AB")
    manager = cluster.connect()
    manager.get_cache().put_all(ENTRIES)
    manager.get_cache("empty"), manager.get_cache("other").put("k", "v", lifespan=3600)
    cluster.shut_down()

    container["caches"]["default"]["distributedCache"]["owners"] = 2
    container["caches"]["small"] = {"replicatedCache": {"segments": 4}}
    container |= {"defaultCache": "default"}
    container["transport"]["keyFile"] = "another.key"
    cluster.write_config("infinispan.yaml")
    cluster.form("AB")
    cluster.run("put", "a", "b", "--cache", "small")
    cluster.nodes["A"].kill()
    assert cluster.connect().get_cache() == ENTRIES
    cluster.run("submit", "wordcount", "--cache", "small", "--distribute-reduce")
    assert "of 4 caches" in cluster.run("dump", "--all", "all.dump.gz").stderr
    cluster.shut_down()

    container["caches"]["default"]["distributedCache"]["segments"] = 16
    cluster.write_config("infinispan.yaml")
    record = (cluster.data_folder("B") / "record0").read_bytes()
    refusal = cluster.fails("--name", "B")
    assert "256 segments" in refusal and "dump --all" in refusal
    assert (cluster.data_folder("B") / "record0").read_bytes() == record
    assert "--yes" in cluster.fails("wipe")
    cluster.run("wipe", "--yes")
    cluster.form("B")
    whole = (cluster.folder / "all.dump.gz").read_bytes()
    (cluster.folder / "cut.dump.gz").write_bytes(whole[:-30])
    assert "cut" in cluster.fails("load", "cut.dump.gz")
    cluster.run("load", "all.dump.gz")
    manager = cluster.connect()
    stored = {name: dict(manager.get_cache(name).items()) for name in manager.cache_names}
    assert stored == {"default": ENTRIES, "empty": {}, "other": {"k": "v"}, "small": {"a": "b"}}
    assert "--replace" in cluster.fails("load", "all.dump.gz")


def test_a_majority_of_hosts_goes_on_at_other_addresses_and_wipe_names_the_rest(cluster, lan):
    hosts = lan.add(5)
    cluster.form("ABC", hosts)
    cluster.connect(host=hosts[0]).get_cache().put_all(ENTRIES)
    cluster.kill_all()
    for name, old, new in zip("BC", hosts[1:], hosts[3:], strict=False):
        cluster.start(name, "--data-dir", cluster.home(old) / "gridnode", host=new)
    cluster.wait(2, host=hosts[3])
    with hosts[3].entered():
        assert cluster.connect(host=hosts[3]).get_cache() == ENTRIES
    said = cluster.run("wipe", "--yes", host=hosts[0]).stderr
    assert f"B on {hosts[1].address}, C on {hosts[2].address}" in said


def test_all_nodes_must_agree_on_persistence(cluster):
    cluster.form("A")
    cluster.run("put", "k", "v")
    refusal = cluster.fails("--name", "B", "--no-persistence")
    assert "persistence is off here but on in the cluster" in refusal and "untouched" in refusal


def test_a_node_repairs_itself_from_the_other_owner(cluster, tmp_path):
    source, folder = random.Random(1), cluster.data_folder("A")
    harms = [
        lambda: damage.flip(max((folder / "blocks").iterdir(), key=os.path.getsize), source),
        lambda: damage.cut(folder / "log.sqlite-wal", source),
        lambda: shutil.rmtree(folder),
        lambda: damage.put_in_place(tmp_path / "old", folder),
    ]
    cluster.form("A")  # so that it is the senior, which could go on alone
    cluster.start("B")
    manager, expected = cluster.connect(), dict(ENTRIES)
    settled(manager, 2)
    cache = manager.get_cache()
    cache.put_all(ENTRIES)
    shutil.copytree(folder, tmp_path / "old")
    for round_number, harm in enumerate(harms):
        expected |= dict.fromkeys(range(100), round_number)
        cache.put_all(dict.fromkeys(range(100), round_number))
        cluster.kill_all()
        harm()
        cluster.form("AB")
        assert cache == expected
    cluster.nodes["B"].kill()
    assert cache == expected


def test_damage_under_a_running_node_is_never_served(make_cluster):
    cluster = make_cluster(persistent=True, container={"memory": {"maxSize": "2MB"}})
    cluster.form("AB")
    manager, entries = cluster.connect(), {n: os.urandom(1000) for n in range(10_000)}
    cache = manager.get_cache()
    cache.put_all(entries)
    damage.zero_blocks(cluster.data_folder("A"))
    assert cache == entries
    cluster.nodes["A"].kill()  # its start finds the rest
    cluster.start("A")
    settled(manager, 2)
    cluster.nodes["B"].kill()
    assert cache == entries
    damage.zero_blocks(cluster.data_folder("A"))
    with pytest.raises(UnavailableError, match=r"\bB\b"):
        dict(cache.items())
    cluster.start("B")
    settled(manager, 2)
    assert cache == entries


def test_errors_tell_a_wiped_folder_from_a_node_that_is_away(make_cluster):
    cluster = make_cluster(persistent=True, jgroups=BRISK, cache={"owners": 1})
    cluster.form("A")[0].wait_for_log("starts an empty one")
    cluster.start("B"), cluster.start("C")
    manager = cluster.connect()
    settled(manager, 3)
    cache = manager.get_cache()
    cache.put_all(dict.fromkeys(range(500)))
    cluster.kill_all()
    shutil.rmtree(cluster.data_folder("C"))
    cluster.start("A"), cluster.start("C")
    lacks = "it awaits B (last on 127.0.0.1), and the folder of C is wiped"
    wait_until(lambda: lacks in cluster.run("status", "--node", "A", check=False).stdout)
    cluster.start("B")
    # Both in one view: C is first put out, and then let in as a new node.
    wait_until(
        lambda: len((now := status_of(manager)).members) == 3 and "unavailable" in str(now.problems)
    )
    with pytest.raises(UnavailableError, match=r"\(C\) has come back on a wiped.*declare-dead C"):
        len(cache)


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda folder: next((folder / "blocks").iterdir()).unlink()]
)
def test_a_folder_that_is_deleted_under_its_node_is_not_taken_for_a_full_disk(cluster, harm):
    cluster.form("A")
    manager = cluster.connect()
    manager.get_cache()["k"] = bytes(300_000)
    harm(cluster.data_folder("A"))
    wait_until(lambda: "folder of A was deleted" in str(status_of(manager).problems))
    assert "not every node would keep its data" in cluster.fails("shutdown")
    with pytest.raises(DiskFullError, match="folder of A was deleted"):
        manager.get_cache()["other"] = 1
    cluster.start("B")
    wait_until(lambda: "B" in manager.members)
    assert cluster.nodes["A"].stop() == 0
    assert manager.get_cache() == {"k": bytes(300_000)}
