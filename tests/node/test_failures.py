"""Crashes, freezes and partitions, in real processes."""

import signal
import subprocess

import pytest

from gridnode.mapreduce import MapReduceTask, Sum
from gridnode.node import DataLostError, NoQuorumError, UnavailableError
from gridnode.node.cli.operate import status_of
from harness.cluster import BRISK, GRIDNODE
from harness.waiting import wait_until

ENTRIES = {number: -number for number in range(1000)}


def total(cache):
    return MapReduceTask(cache).mapped_with(lambda k, v: [("sum", k)]).reduced_with(Sum()).execute()


def names(status):
    return sorted(member["name"] for member in status["members"])


@pytest.mark.parametrize("victim", [0, 1])
def test_two_nodes_survive_the_death_of_either_and_so_does_its_client(make_cluster, victim):
    cluster = make_cluster(jgroups={"FD_ALL": {"timeout": "10min"}})  # so it is not the timeout
    nodes = cluster.form("AB")
    cache = cluster.connect(nodes[victim].name).get_cache()
    cache.put_all(ENTRIES)
    nodes[victim].kill()
    assert cache.put_if_absent("new", 1)
    assert dict(cache.items()) == ENTRIES | {"new": 1}


def test_lost_copies_are_rebuilt_unasked(cluster):
    nodes = cluster.form("ABCD")
    cache = cluster.connect().get_cache()
    cache.put_all(ENTRIES)
    for count in (3, 2, 1):
        nodes.pop(0).kill()
        cluster.wait(count)
    assert dict(cache.items()) == ENTRIES


@pytest.mark.parametrize("remedy", ["accept-loss", "clear"])
def test_lost_is_not_empty(make_cluster, remedy):
    cluster = make_cluster(cache={"owners": 1})
    a, b = cluster.form("AB")
    cache = cluster.connect(a.name).get_cache()
    cache.put_all(ENTRIES)
    kept = cluster.status()["members"][0]["entries"]
    b.kill()
    cluster.wait(1)
    for attempt in (len, dict, total, lambda cache: cache.get_all(ENTRIES)):
        with pytest.raises(DataLostError, match=r"segments \d+.*accept-loss"):
            attempt(cache)
    assert "data is lost in: default; clear those" in cluster.run("status").stdout
    cache.clear() if remedy == "clear" else cluster.run("accept-loss")
    assert len(cache) == (0 if remedy == "clear" else kept)


def test_a_frozen_node_is_excluded_and_comes_back_with_its_segments(make_cluster):
    cluster = make_cluster(cache={"owners": 1}, jgroups=BRISK)
    a, _, c = cluster.form("ABC")
    cache = cluster.connect(c.name).get_cache()
    cache.put_all(ENTRIES)
    c.signal(signal.SIGSTOP)
    for attempt in (len, total):
        with pytest.raises(UnavailableError, match=rf"segments \d+.*\({c.name}\)"):
            attempt(cache)
    assert not cluster.status("--node", a.name)["safe"]
    c.signal(signal.SIGCONT)
    cluster.wait(3)
    assert dict(cache.items()) == ENTRIES


def test_a_paused_survivor_serves_nothing_stale(make_cluster):
    cluster = make_cluster(jgroups=BRISK)
    a, b = cluster.form("AB")
    through_a, through_b = (cluster.connect(node.name).get_cache() for node in (a, b))
    through_a.put_all(dict.fromkeys(range(20), "old"))
    b.signal(signal.SIGSTOP)
    through_a.put_all(dict.fromkeys(range(20), "new"))
    a.kill()
    b.signal(signal.SIGCONT)
    for key in range(20):
        with pytest.raises(NoQuorumError, match="declare-dead"):
            through_b.get(key)


def test_holding_the_gil_kills_nobody(make_cluster):
    cluster = make_cluster(jgroups={"FD_ALL": {"timeout": "1s"}})
    cluster.form("A")
    script = """
        import ctypes, subprocess, sys
        from gridnode.node import CacheManager
        from gridnode.mapreduce import MapReduceTask, Sum
        def mapper(key, value):
            ctypes.PyDLL(None).sleep(3)
            yield key, value
        def view():
            status = [sys.executable, "-m", "gridnode.node", "status", "--wait-nodes", "2"]
            return subprocess.check_output(status).splitlines()[0]
        with CacheManager("infinispan.yaml") as manager:
            manager.get_cache()["k"] = 5
            before = view()
            task = MapReduceTask(manager.get_cache()).mapped_with(mapper).reduced_with(Sum())
            print(task.execute())
            future = task.execute_async()
            ctypes.PyDLL(None).sleep(3)
            print(future.result(), view() == before)
    """
    assert cluster.script(script).stdout == "{'k': 5}\n{'k': 5} True\n"


def test_split_brain(make_cluster, lan):
    cluster = make_cluster(jgroups=BRISK)
    lone, other, _ = cluster.form("ABC", lan.add(3))
    minority, majority = (cluster.connect(n.name, n.host).get_cache() for n in (lone, other))
    minority["k"] = 1
    lan.cut([lone.host])
    del majority["k"]
    wait_until(lambda: "cannot reach" in str(cluster.status("--node", lone.name, host=lone.host)))
    for attempt in (
        lambda: minority.put("m", 1),
        lambda: minority.get("k"),
        lambda: total(minority),
    ):
        with pytest.raises(NoQuorumError, match="declare-dead"):
            attempt()
    lan.heal()
    cluster.wait(3, "--node", lone.name, host=lone.host)
    assert dict(minority) == {}


def test_a_client_that_can_reach_the_majority_turns_to_it(make_cluster, lan):
    cluster = make_cluster(jgroups=BRISK)
    *hosts, clients = lan.add(4)
    nodes = cluster.form("ABC", hosts)
    manager = cluster.connect(host=clients)
    lone = next(node for node in nodes if node.name == status_of(manager).node)
    cache = manager.get_cache()
    lan.cut([lone.host], [host for host in hosts if host is not lone.host])
    with clients.entered():
        cache.put_all(ENTRIES)
        assert dict(cache.items()) == ENTRIES


def test_a_node_restarted_while_cut_off_waits(make_cluster, lan):
    cluster = make_cluster(jgroups=BRISK)
    a, _, c = cluster.form("ABC", lan.add(3))
    cluster.connect(a.name, a.host).get_cache().put_all(ENTRIES)
    lan.cut([c.host])
    c.kill()
    again = cluster.start(c.name, host=c.host)
    again.wait_for_log("stopped while")
    assert cluster.status(host=c.host)["members"] == []
    lan.heal()
    cluster.wait(3, "--node", c.name, host=c.host)
    assert dict(cluster.connect(c.name, c.host).get_cache().items()) == ENTRIES


def test_declare_dead(make_cluster, lan):
    cluster = make_cluster(jgroups=BRISK)
    a, b = cluster.form("AB", lan.add(2))
    theirs, ours = (cluster.connect(n.name, n.host).get_cache() for n in (a, b))
    ours.put_all(ENTRIES)
    assert "reachable" in cluster.fails("declare-dead", a.name, "--node", b.name, host=b.host)
    lan.cut([a.host])
    theirs["discarded"] = 1
    with pytest.raises(NoQuorumError):
        ours.get(1)
    cluster.run("declare-dead", a.name, host=b.host)
    ours["kept"] = 1
    lan.heal()
    cluster.wait(2, "--node", b.name, host=b.host)
    assert dict(theirs.items()) == ENTRIES | {"kept": 1}
    assert "discards its data" in a.log


def test_uneven_sight(make_cluster, lan):
    cluster = make_cluster(jgroups=BRISK)
    a, b, c = cluster.form("ABC", lan.add(3))
    cache = cluster.connect(a.name, a.host).get_cache()
    lan.cut([b.host], [c.host])
    cache.put_all(ENTRIES)
    assert a.name in names(cluster.wait(2, "--node", a.name, host=a.host))
    lan.heal()
    cluster.wait(3, "--node", a.name, host=a.host)
    assert dict(cache.items()) == ENTRIES


def test_clusters_that_formed_apart_merge(make_cluster, lan):
    cluster, (here, there) = make_cluster(jgroups=BRISK), lan.add(2)
    lan.cut([here])
    cluster.form("AB", [here, here])
    (c,) = cluster.form("C", [there])
    large, small = cluster.connect(host=here), cluster.connect(host=there)
    large.get_cache().put_all({"both": "large", "ours": 1})
    small.get_cache().put_all(ENTRIES | {"both": "small"})
    small.get_cache("other")["k"] = 1
    lan.heal()
    status = cluster.wait(3, "--node", "A", host=here)
    assert dict(small.get_cache().items()) == ENTRIES | {"both": "large", "ours": 1}
    assert dict(large.get_cache("other")) == {"k": 1}
    (conflicts,) = [name for name, cache in status["caches"].items() if cache["merge_conflicts"]]
    assert dict(large.get_cache(conflicts)) == {"both": "small"} and conflicts in c.log


def test_tcpping_gives_the_same_cluster_without_multicast(make_cluster, lan):
    hosts = lan.add(3)
    for host in hosts:
        host.hears_multicast = False
        host.apply_rules()
    seeds = {"initial_hosts": f"{hosts[0].address}[7800],{hosts[1].address}:7800"}
    cluster = make_cluster(jgroups=BRISK | {"TCPPING": seeds}, transport={"initialClusterSize": 3})
    cluster.form("ABC", hosts)
    assert {m["address"] for m in cluster.status(host=hosts[2])["members"]} == {
        f"{h.address}:7800" for h in hosts
    }
    cache = cluster.connect("C", hosts[2]).get_cache()
    cache.put_all(ENTRIES)
    cluster.nodes["A"].kill()
    assert total(cache) == {"sum": sum(ENTRIES)}
    cluster.start("A", host=hosts[0])
    assert names(cluster.wait(3, host=hosts[2])) == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("bind_addr", "chosen"),
    [
        ("auto", "eth0 (10.77.0.1)"),
        ("docker0", "docker0 (172.17.0.1)"),
        ("10.8.0.0/16", "tun0 (10.8.0.2)"),
    ],
)
def test_the_choice_of_interface_is_logged_and_can_be_overridden(cluster, lan, bind_addr, chosen):
    (host,) = lan.add(1)
    host.ip(
        "link add docker0 type veth peer name tun0",
        *("addr add 172.17.0.1/16 dev docker0", "link set docker0 up"),
        *("addr add 10.8.0.2/24 dev tun0", "link set tun0 up"),
    )
    node = cluster.start("A", "-D", f"bind={bind_addr}", host=host)
    wait_until(lambda: "view 1" in node.log)
    assert f"using {chosen}" in node.log


def test_site_local_never_binds_a_public_address(cluster, lan):
    (host,) = lan.add(1)
    host.ip("addr flush dev eth0", "addr add 198.51.100.7/24 dev eth0")
    process = cluster.spawn([*GRIDNODE, "-D", "bind=SITE_LOCAL"], host, stderr=subprocess.PIPE)
    assert "waiting: bind_addr SITE_LOCAL matches no interface" in process.stderr.readline()
    process.kill()
    host.ip(
        "link add docker0 type veth peer name tun0",
        *("addr add 172.17.0.1/16 dev docker0", "link set docker0 up"),
        *("addr add 10.8.0.2/24 dev tun0", "link set tun0 up"),
    )
    cluster.start("A", "-D", "bind=SITE_LOCAL", host=host).wait_for_log("using tun0 (10.8.0.2)")


def test_an_advertised_address_reaches_a_node_behind_a_forwarded_port(make_cluster, lan):
    here, there = lan.add(2)
    there.ip("addr add 10.77.0.99/24 dev eth0")
    there.forward("10.77.0.99:9000", f"{there.address}:7800")
    udp = {
        "bind_addr": "${bind}",
        "bind_port": 7800,
        "external_addr": "${as}",
        "external_port": "${port}",
    }
    cluster = make_cluster(jgroups={"UDP": udp})
    plain = ["-D", f"as={here.address}", "-D", "port=7800"]
    cluster.start("A", *plain, host=here)
    cluster.start("B", "-D", "as=10.77.0.99", "-D", "port=9000", host=there)
    members = cluster.wait(2, *plain, host=here)["members"]
    assert {member["address"] for member in members} == {f"{here.address}:7800", "10.77.0.99:9000"}
