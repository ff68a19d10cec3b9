"""What hosts, containers and their cleaners do to a node."""

import fcntl
import gc
import os
import sys

import psutil
import pytest

from gridnode.mapreduce import DistributedExecutor
from gridnode.node import CacheManager
from gridnode.node.config import interfaces
from gridnode.transport.errors import ConfigError, NoAddressError
from gridnode.transport.network.sockets import Network
from harness.cluster import BRISK
from harness.waiting import wait_until


def test_a_cleaner_of_old_files_finds_its_folders_locked(make_cluster, tmp_path):
    cluster = make_cluster(jobs={"spillFolder": str(tmp_path / "spill")})
    cluster.form("A")
    (scratch,), (spill,) = cluster.home().glob("gridnode-*/node-*"), tmp_path.glob("spill/*")
    for folder in (scratch, spill):
        descriptor = os.open(folder, os.O_RDONLY)
        with pytest.raises(BlockingIOError):  # as systemd-tmpfiles tries, before it enters one
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(descriptor)


def test_a_node_rejoins_when_its_interface_is_made_anew(make_cluster, lan):
    cluster, hosts = make_cluster(jgroups=BRISK), lan.add(3)
    cluster.form("ABC", hosts)
    hosts[2].ip("link del eth0")
    cluster.wait(2, host=hosts[0])
    lan.plug_in(hosts[2])
    cluster.wait(3, "--node", "A", host=hosts[0])


def test_a_daemon_waits_for_its_address(cluster, lan):
    (host,) = lan.add(1)
    host.ip("link del eth0")
    node = cluster.start("A", host=host)
    node.wait_for_log(f"waiting: bind_addr {host.address} matches no interface")
    assert cluster.run("status", host=host, check=False).returncode == 2
    lan.plug_in(host)
    cluster.wait(1, host=host)


def test_a_worker_is_watched_without_waitid(cluster):
    lacking = "import os; del os.waitid; from gridnode.node.cli.main import main; main()"
    cluster.node_command = [sys.executable, "-P", "-c", lacking]
    cluster.form("A")
    with DistributedExecutor(cluster.connect().get_cache()) as executor:
        assert "exited with status 3" in str(executor.submit(os._exit, 3).exception())
        assert executor.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    ("wanted", "address"),
    [
        ("match-interface:eth.*", "192.168.1.5"),
        ("match-interface:eth1", "8.1.2.3"),
        ("match-address:8\\.\\d{1,3}\\..*", "8.1.2.3"),
        ("match-address:10.*, LINK_LOCAL", "169.254.0.9"),
        ("GLOBAL", "8.1.2.3"),
        ("SITE_LOCAL", "192.168.1.5"),
        ("loopback", "127.0.0.1"),
        ("match-interface:eth", None),
        ("match-interface:eth(", None),
        ("match-interfaces:eth0", None),
        ("match-interface:", None),
    ],
)
def test_jgroups_spellings_of_an_address(monkeypatch, wanted, address):
    found = {"eth0": "192.168.1.5", "eth1": "8.1.2.3", "usb0": "169.254.0.9", "lo": "127.0.0.1"}
    monkeypatch.setattr(interfaces, "_addresses", lambda: list(found.items()))
    if address is None:
        with pytest.raises(ConfigError, match="bind_addr match-interface") as raised:
            interfaces.resolve(Network(bind_addr=wanted))
        is_worth_waiting_for = raised.type is NoAddressError
        assert is_worth_waiting_for == (wanted == "match-interface:eth")
    else:
        assert interfaces.resolve(Network(bind_addr=wanted))[0].bind_addr == address


def test_a_private_node_ends_with_the_last_reference_to_it():
    before = set(psutil.Process().children())
    manager = CacheManager(workers=1)
    (node,) = set(psutil.Process().children()) - before
    assert '<a href="http://127.0.0.1:' in manager._repr_html_()
    cache = manager.get_cache()
    del manager
    gc.collect()
    cache[1] = 2
    assert cache.stream().to_list() == [(1, 2)]
    del cache
    gc.collect()
    wait_until(lambda: not node.is_running())
