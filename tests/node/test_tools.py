"""get, put, dump, doctor, progress bars, logs, notebooks and the shipped configurations."""

import contextlib
import dataclasses
import gzip
import json
import os
import pty
import subprocess
import termios
from decimal import Decimal
from importlib import metadata
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from gridnode.mapreduce import MapReduceTask, Sum
from harness.cluster import GRIDNODE

CONFIGS = Path(__file__).parents[2] / "configs"
FORMAT_1 = Path(__file__).with_name("format-1.dump")
FORMAT_1_ENTRIES = {"s": "\udc80", 1.5: None, (b"b", None): {1: (2, [3])}, Decimal("0.1"): 2**70}


def test_get_and_put(trio, cache):
    def run(*arguments):
        return trio.run(*arguments, "--cache", cache.name).stdout

    run("put", "1", "é")
    run("put", "--json", '[1, "a"]', '{"n": null}')
    assert cache == {"1": "é", (1, "a"): {"n": None}}
    assert (run("get", "1"), run("get", "--json", '[1, "a"]')) == ("é\n", '{"n": null}\n')
    assert "has no key 1" in trio.fails("get", "--json", "1", "--cache", cache.name)
    assert "no cache 'typo'" in trio.fails("get", "1", "--cache", "typo")


def test_keys_remove_and_remove_cache(trio, manager, cache):
    def run(*arguments):
        return sorted(trio.run(*arguments, "--cache", cache.name).stdout.splitlines())

    cache.put_all(dict.fromkeys(["a\nb", "c", 1, (2, "d")]))
    assert run("keys", "--json") == ['"a\\nb"', '"c"', "1", '[2, "d"]'] and len(run("keys")) == 4
    assert run("remove", "--json", '[2, "d"]', "1") == []
    assert "no key 'x'; the others" in trio.fails("remove", "x", "c", "--cache", cache.name)
    assert list(cache) == ["a\nb"]
    trio.run("remove-cache", cache.name)
    assert cache.name not in manager.cache_names
    assert "there is no cache" in trio.fails("remove-cache", cache.name)
    assert trio.run("--version").stdout == f"gridnode {metadata.version('gridnode')}\n"


def test_a_dump_restores_exactly_and_a_damaged_one_not_at_all(trio, new_cache, cluster, tmp_path):
    point = dataclasses.make_dataclass("Point", ["x"], frozen=True)
    entries = (
        FORMAT_1_ENTRIES
        | {point(1): point(2), True: 1.0}
        | {n: bytes(3000) for n in range(2, 2000)}
    )
    source, path = new_cache(entries), tmp_path / "a.dump"
    source.put("brief", 1, lifespan=600)
    trio.run("dump", path, "--cache", source.name)
    assert "exists already" in trio.fails("dump", path, "--cache", source.name)
    cluster.form("A")
    data, target = path.read_bytes(), cluster.connect().get_cache()
    for damaged in (
        data[:-30],
        data[: len(data) // 2],
        data[:9999] + b"x" + data[10_000:],
        data + data,
    ):
        (tmp_path / "bad.dump").write_bytes(damaged)
        assert "damaged or cut short" in cluster.fails("load", tmp_path / "bad.dump")
    assert len(target) == 0
    trio.run("dump", tmp_path / "a.gz", "--cache", source.name)
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()).startswith(b"gridnode dump 1")
    cluster.run("load", tmp_path / "a.gz")
    assert sorted(map(repr, target.items())) == sorted(map(repr, (entries | {"brief": 1}).items()))
    (before,), (after,) = (
        [at for batch in c.batches() for at in batch.expiries or () if at] for c in (source, target)
    )
    assert after == pytest.approx(before, abs=5)
    assert "comes again" in cluster.fails("load", path, "--append")


def test_a_restored_cache_is_not_overwritten_by_mistake(trio, cache, tmp_path):
    load, log = ("load", "--cache", cache.name), trio.write("rotated.log", "a b\n")
    trio.run(*load, log)
    trio.run("dump", tmp_path / "a.dump", "--cache", cache.name)
    trio.run(*load, tmp_path / "a.dump", "--replace")
    assert "already" in trio.fails(*load, trio.write("rotated.log", "new\n"), "--append")
    assert "cut short" in trio.fails(*load, trio.write("cut.dump", "gridn"), "--replace")
    assert "no records" in trio.fails(*load, trio.write("empty.txt", ""), "--replace")
    assert cache == {(str(log), 0): "a b"}


def test_a_dump_of_format_1_opens(trio, cache):
    trio.run("load", FORMAT_1, "--cache", cache.name)
    assert sorted(map(repr, cache.items())) == sorted(map(repr, FORMAT_1_ENTRIES.items()))
    assert cache.get_all(FORMAT_1_ENTRIES) == FORMAT_1_ENTRIES


def test_the_doctor_names_each_fault_with_its_fix(cluster, lan):
    (host,) = lan.add(1)
    assert "no node of this cluster" in cluster.run("doctor", host=host, check=False).stdout
    cluster.form("A", [host])
    report = cluster.run("doctor", host=host).stdout
    assert all(part in report for part in ("using eth0", "comes back", "node A at 10.77.0.1"))
    ours = dict(transport := cluster.settings["cacheContainer"]["transport"])
    for name, change in (("B", {"cluster": "elsewhere"}), ("C", {"keyFile": "other.key"})):
        transport.update(ours | change)
        cluster.start(
            name, "--config", cluster.write_config(f"{name}.yaml"), host=host
        ).wait_for_log("view")
    old = "from gridnode.transport.wire import hello; hello.VERSION = hello.Version(1, 3, 9)\n"
    refusal = cluster.spawn(
        [
            GRIDNODE[0],
            "-c",
            old + "import gridnode.node.__main__",
            "doctor",
            "-D",
            f"bind={host.address}",
        ],
        host,
        stdout=subprocess.PIPE,
    ).communicate()[0]
    assert "but this is protocol 1 on Python 3.9" in refusal
    result = cluster.run("doctor", host=host, check=False)
    assert (
        "another cluster name: 'elsewhere'" in result.stdout and "has another key" in result.stdout
    )
    assert (
        result.returncode == 1
        and result.stdout.count("PROBLEM") == result.stdout.count("fix:") == 2
    )
    host.hears_multicast = False
    host.apply_rules()
    assert "does not come back" in cluster.run("doctor", host=host, check=False).stdout


def on_a_terminal(cluster, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process = cluster.spawn([*GRIDNODE, *arguments], stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(4096):
            shown += data
    assert process.wait() == 0
    return shown.decode()


def test_progress_shows_on_a_terminal_or_on_request_and_not_in_a_pipe(trio, cache, capsys):
    load = "load", trio.write("p.txt", "a b\n"), "--cache", cache.name, "--replace"
    for command, bar in ((load, "load:"), (("submit", "wordcount", "--cache", cache.name), "map:")):
        assert bar in on_a_terminal(trio, *command) and "%|" not in trio.run(*command).stderr
    MapReduceTask(cache).mapped_with(lambda k, v: []).reduced_with(Sum()).show_progress().execute()
    assert "map:" in capsys.readouterr().err


def test_json_logs(cluster):
    node = cluster.start("A", "--log-format", "json")
    node.wait_for_log("view 1")
    node.stop()
    records = [json.loads(line) for line in node.log.splitlines()]
    assert {(record["level"], record["node"]) for record in records} == {("info", "A")}


def test_a_notebook_defines_runs_edits_and_runs_again(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel, client = start_new_kernel(cwd=tmp_path)

    def cell(source):
        messages = []
        client.execute_interactive(
            source, output_hook=lambda m: messages.append(m["content"]), timeout=60
        )
        return "".join(
            m.get("data", {}).get("text/plain", "") + m.get("evalue", "") for m in messages
        )

    mapper = "class Words(Mapper):\n    def map(self, key, text, out):\n        out.emit({}, 1)"
    run = "task = MapReduceTask(cache).mapped_with(Words()).reduced_with(Sum()); task.execute()"
    try:
        cell("from gridnode.node import *; from gridnode.mapreduce import *")
        cell("manager = CacheManager(name='A', workers=1)")
        cell("cache = manager.get_cache(); cache[1] = 'Fish'")
        for emitted, result in (("text", "{'Fish': 1}"), ("text.upper()", "{'FISH': 1}")):
            cell(mapper.format(emitted))
            assert cell(run) == result
        assert "members A" in cell("manager") and cell("cache") == "<Cache 'default': 1 entries>"
        assert "Words over 'default'; last run mapped 1" in cell("task")
        cell(mapper.format("text.nope"))
        assert "out.emit(text.nope, 1)" in cell(run)
        cell("manager.stop()")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()


@pytest.mark.parametrize("name", ["lan.yaml", "no-multicast.yaml"])
def test_the_shipped_configurations_form_a_cluster_of_three_hosts(cluster, lan, name):
    hosts = lan.add(3)
    options = "--config", CONFIGS / name, "-D", f"hosts={hosts[0].address},{hosts[1].address}"
    for host in hosts:
        host.hears_multicast = name == "lan.yaml"
        host.apply_rules()
        cluster.start(host.name, *options, host=host)
    members = cluster.wait(3, *options, host=hosts[2])["members"]
    assert sorted(member["address"] for member in members) == [f"{h.address}:7800" for h in hosts]


def test_a_dump_of_all_leaves_out_persisted_streams(cluster):
    cluster.form("A")
    (manager := cluster.connect()).get_cache()[0] = 0
    kept = manager.stream(range(9)).persist()
    assert "saved 1 entries of the cache 'default'" in cluster.run("dump", "--all", "all").stderr
    assert kept.count() == 9
