"""What a node lets strangers do."""

import contextlib
import decimal
import ipaddress
import os
import pickle
import random
import socket
import ssl
import sys

import psutil
import pytest

from gridnode.mapreduce.messages.caller import Submit
from gridnode.mapreduce.shipping.inheritance import Inheritance
from gridnode.mapreduce.shipping.module_state import ModuleState
from gridnode.mapreduce.spec import FromCache, JobSpec, ShippedCode, map_and_reduce
from gridnode.membership.messages import Join
from gridnode.membership.view import Member
from gridnode.node import CacheManager, RefusedError
from gridnode.node.codec import CODEC
from gridnode.node.config.loading import load_config
from gridnode.node.messages import Describe
from gridnode.transport.errors import LinkError
from gridnode.transport.host.folders import short_path
from gridnode.transport.network.secret import Secret
from gridnode.transport.network.sockets import multicast_pair
from gridnode.transport.wire.blocking import BlockingLink, dial
from gridnode.transport.wire.datagram import Role, Sealer
from gridnode.transport.wire.frames import REQUEST, encode, frame
from gridnode.transport.wire.hello import VERSION, Hello, Version
from harness.waiting import wait_until


def address_of(cluster):
    host, port = cluster.status()["members"][0]["address"].split(":")
    return host, int(port)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_by_default_every_socket_is_on_loopback(lan, cluster):
    (host,) = lan.add(1)
    cluster.settings = {"cacheContainer": {"transport": {"keyFile": "cluster.key"}}}
    cluster.write_config("infinispan.yaml")
    nodes = cluster.form("AB", [host, host])
    for node in nodes:
        for process in [psutil.Process(node.pid), *node.workers()]:
            for connection in process.net_connections("inet"):
                ip = ipaddress.ip_address(connection.laddr.ip)
                assert ip.is_loopback or str(ip) == "228.11.11.11"
    device, joined = None, []
    with open(f"/proc/{nodes[0].pid}/net/igmp") as table:
        for line in table:
            device = line.split()[1] if line[0].isdigit() else device
            joined += [device] * (line.split()[0] == "0B0B0BE4")
    assert joined == ["lo"]


@pytest.mark.skipif(sys.platform != "linux", reason="its path is too long elsewhere")
def test_a_caller_on_the_host_takes_a_unix_socket_that_needs_the_token(cluster):
    cluster.form("A")
    config = load_config(cluster.config)
    arguments = address_of(cluster), config.cluster, config.secret().client_tls, CODEC

    def ask(link):
        with contextlib.closing(link):
            return link.socket.family, link.request(Describe()).members[0].name

    link, hello = dial(*arguments)
    assert ask(link) == (socket.AF_UNIX, "A")
    for token in (b"", bytes(32), hello.local.token[::-1]):
        sock = socket.socket(socket.AF_UNIX)
        with short_path(hello.local.path) as path:
            sock.connect(path)
        sock.sendall(token + frame(REQUEST, 1, Describe()) * 2)
        with pytest.raises(LinkError), contextlib.closing(BlockingLink(sock, CODEC)) as link:
            link.read()
    os.unlink(hello.local.path)
    assert ask(dial(*arguments)[0]) == (socket.AF_INET, "A")


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("credentials", ["plain", "no certificate", "another key", "the key"])
def test_only_a_holder_of_the_key_can_run_code(trio, cache, tmp_path, credentials):
    cache.put("k", "v")
    config, marker = load_config(trio.config), tmp_path / "marker"
    tls = {
        "no certificate": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "another key": Secret(b"x" * 32).client_tls,
        "the key": config.secret().client_tls,
    }.get(credentials)
    sock = socket.create_connection(address_of(trio), 10)
    inheritance = Inheritance(pickle.dumps(decimal.getcontext()), {}, ModuleState(), [], [], [])
    code = ShippedCode(
        [pickle.dumps(Marker(marker))], inheritance=inheritance, python=VERSION.python
    )
    job = JobSpec(id="j", share="j", stages=map_and_reduce(FromCache(cache.name)), code=code)
    with contextlib.suppress(LinkError, OSError):
        if tls:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            sock = tls.wrap_socket(sock)
        link = BlockingLink(sock, CODEC)
        link.write(REQUEST, 1, Hello(VERSION, config.cluster))
        link.write(REQUEST, 2, Submit(job))
        while link.read()[:2] != (2, 2):
            pass
    sock.close()
    assert marker.exists() == (credentials == "the key")


def test_a_node_or_client_with_another_key_is_refused_and_told(cluster):
    (a,) = cluster.form("A")
    cluster.settings["cacheContainer"]["transport"]["keyFile"] = "other.key"
    other = cluster.write_config("other.yaml")
    for node in (None, "{}:{}".format(*address_of(cluster))):
        with pytest.raises(RefusedError, match="another cluster key"):
            CacheManager.connect(other, node)
    b = cluster.start("B", "--config", other)
    b.wait_for_log("another key")
    a.wait_for_log("another key")
    assert [member["name"] for member in cluster.status()["members"]] == ["A"]


@pytest.mark.parametrize("theirs", [Version(99, *VERSION[1:]), Version(VERSION.protocol, 3, 99)])
def test_another_version_is_refused_naming_both(cluster, theirs):
    (a,) = cluster.form("A")
    pretence = f"""
        import sys
        from gridnode.transport.wire import hello
        hello.VERSION = hello.Version{tuple(theirs)}
        from gridnode.node.cli.main import main
        sys.argv[1:] = %r
        main()
    """
    is_only_python = theirs.protocol == VERSION.protocol  # which a caller may have another of
    for arguments in [["--name", "B"]] + [["status"]] * (not is_only_python):
        refusal = cluster.script(pretence % arguments, check=False)
        assert refusal.returncode == 1
        assert str(theirs) in refusal.stderr and str(VERSION) in refusal.stderr
    assert str(theirs) in a.log and str(VERSION) in a.log
    assert len(cluster.status()["members"]) == 1


def test_neighbours_and_junk_on_one_group_disturb_nobody(make_cluster):
    red, blue = make_cluster(), make_cluster()
    nodes = red.form("AB") + blue.form("CD")
    config, source = load_config(red.config), random.Random(1)
    forger = Sealer(b"x" * 32, config.cluster, 5, ("127.0.0.1", 1))
    join = encode(Join(0, 0, Member(5, "X"), (), config.settings))
    views, lines = (red.status(), blue.status()), [node.log.count("\n") for node in nodes]
    receiver, sender = multicast_pair(config.network)
    with receiver, sender:
        for _ in range(500):
            sender.sendto(source.randbytes(source.randrange(1500)), config.network.group)
            sender.sendto(forger.seal(Role.JOINER, join), config.network.group)
    wait_until(lambda: "another key" in nodes[0].log)
    for cluster, names, before in zip((red, blue), ("AB", "CD"), views, strict=True):
        status = cluster.status()
        assert sorted(member["name"] for member in status["members"]) == list(names)
        assert status["view_id"] == before["view_id"]
    assert all(
        node.log.count("\n") <= before + 1 for node, before in zip(nodes, lines, strict=True)
    )
