"""The console's server: its token, probes and metrics."""

import json
import signal
import socket
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from gridnode.mapreduce import MapReduceTask, Sum
from harness.cluster import BRISK
from harness.consoles import consoles, fetch
from harness.waiting import wait_until


def test_all_but_health_and_metrics_needs_the_token_and_a_known_host(trio):
    url = consoles(trio)["A"]
    query = urlsplit(url).query
    assert (
        url.startswith("http://127.0.0.1:")
        and url in trio.nodes["A"].log
        and url in trio.run("status").stdout
    )
    for path in ("/", "/jobs/a", "/caches", "/api/cluster", "/api/jobs", "/api/charts"):
        assert [
            fetch(url, path + given)[0] for given in ("", "?token=x", "?token=%ff", f"?{query}")
        ] == [401, 401, 401, 200]
        assert fetch(url, f"{path}?{query}", Host="evil.test")[0] == 403
    for path in ("/health/live", "/health/ready", "/metrics"):
        assert [fetch(url, path, Host=host)[0] for host in ("localhost:1", "evil.test")] == [
            200,
            403,
        ]
    report = json.loads(fetch(url, "/api/cluster", Authorization=f"Bearer {query[6:]}")[1])
    assert report["node"] == "A" and len(report["layouts"][0]["segments"]) == 256


def test_metrics_add_up_over_the_nodes(trio, manager):
    cache = manager.get_cache('c-"odd\\name')
    cache.put_all(dict.fromkeys(range(30)))
    cache.get_all(range(25, 32))
    del cache[0]
    MapReduceTask(cache).mapped_with(lambda k, v: []).reduced_with(Sum()).execute()
    texts = [fetch(url, "/metrics")[1] for url in consoles(trio).values()]
    samples = [
        s
        for text in texts
        for family in text_string_to_metric_families(text)
        for s in family.samples
    ]

    def total(name, **labels):
        return sum(
            s.value
            for s in samples
            if s.name == f"gridnode_{name}" and labels.items() <= s.labels.items()
        )

    counts = [
        total(f"cache_{n}_total", cache=cache.name) for n in ("hits", "misses", "stores", "removes")
    ]
    assert counts == [5, 2, 30, 1] and total("cache_entries", cache=cache.name) == 29
    assert total("members") == 9 and total("jobs_total", outcome="succeeded") >= 1
    assert total("operation_seconds_count", kind="write") >= 2 and total("view_changes_total") >= 3


def test_a_node_that_is_cut_off_is_live_but_not_ready(make_cluster):
    cluster = make_cluster(jgroups=BRISK)
    senior, junior = cluster.form("AB")
    url = consoles(cluster)[junior.name]
    senior.signal(signal.SIGSTOP)
    wait_until(lambda: fetch(url, "/health/ready")[0] == 503)
    assert fetch(url, "/health/live")[0] == 200


def test_a_probe_with_no_host_reaches_it_on_every_interface(cluster, lan):
    here, there = lan.add(2)
    cluster.settings["console"] = {"bind_addr": "0.0.0.0", "port": 8080}
    cluster.write_config("infinispan.yaml")
    cluster.form("A", [here])
    assert consoles(cluster, host=here)["A"].startswith(f"http://{here.address}:8080/")
    for host, address in ((here, "127.0.0.1"), (there, here.address)):
        for request in ("OPTIONS /", "OPTIONS /health/ready", "GET /health/live"):
            with host.entered(), socket.create_connection((address, 8080)) as probe:
                probe.sendall(f"{request} HTTP/1.0\r\n\r\n".encode())
                assert probe.recv(100).startswith(b"HTTP/1.0 200")
