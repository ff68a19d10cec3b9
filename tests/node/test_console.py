import contextlib
import functools
import http.client
import json
import os
import shutil
import signal
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver

from gridnode.mapreduce import JobError, MapReduceTask, Sum
from harness.cluster import BRISK
from harness.waiting import wait_until

MARKUP = '<img src=x onerror="document.title=1">'


def fetch(console, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(console).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def consoles(cluster):
    return {member["name"]: member["console"] for member in cluster.status()["members"]}


def test_all_but_health_and_metrics_needs_the_token_and_a_known_host(trio):
    url = consoles(trio)["A"]
    query = urlsplit(url).query
    assert (
        url.startswith("http://127.0.0.1:")
        and url in trio.nodes["A"].log
        and url in trio.run("status").stdout
    )
    for path in ("/", "/api/cluster", "/api/jobs"):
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


@pytest.fixture
def browser(without, tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        without("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1280,1080"
    for flag in [*flags.split(), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def texts_in(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return browser.execute_script(script, selector)


def photograph_of(browser, name):
    """Set SCREENSHOTS to a folder to get them."""
    for scheme in ("light", "dark") if "SCREENSHOTS" in os.environ else ():
        feature = {"name": "prefers-color-scheme", "value": scheme}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})
        browser.save_screenshot(Path(os.environ["SCREENSHOTS"], f"{name}-{scheme}.png"))


def four_nodes(cluster):
    cluster.form("AB")  # first, so that a frozen C is not the one to propose
    cluster.start("C")
    cluster.start("D")
    cluster.wait(4)
    return cluster.connect("A")


def test_the_page_follows_a_cluster_while_a_node_is_killed(make_cluster, browser, tmp_path):
    cluster = make_cluster(jgroups={"FD_ALL": {"timeout": "10min"}})

    texts, photograph = (functools.partial(each, browser) for each in (texts_in, photograph_of))

    def words(key, value):
        wait_until((tmp_path / "go").exists)
        time.sleep(0.002)
        yield key % 100, 1

    def slowly(key, ones):
        time.sleep(0.02)
        return sum(ones)

    manager = four_nodes(cluster)
    cache = manager.get_cache()
    cache.put_all((number, "text " * 200) for number in range(4000))
    browser.get(consoles(cluster)["B"])
    wait_until(lambda: len(texts("#members a")) == 4 and "Even killing one" in texts("#advice")[0])
    assert len(texts(".segment")) == 256

    future = MapReduceTask(cache, True).mapped_with(words).reduced_with(slowly).execute_async()
    wait_until(lambda: len(texts(".job.running .task")) == 4)
    cluster.nodes["C"].signal(signal.SIGSTOP)  # so that the rebalance stays in view
    cluster.nodes["D"].kill()
    wait_until(lambda: texts(".segment.moving") and "Do not stop" in texts("#advice")[0])
    photograph("moving")
    cluster.nodes["C"].signal(signal.SIGCONT)
    (tmp_path / "go").touch()
    assert future.result() == dict.fromkeys(range(100), 40)
    wait_until(lambda: texts(".job.succeeded") and sorted(texts("#members a")) == ["A", "B", "C"])
    wait_until(lambda: not texts(".segment.moving") and texts("#advice.safe"))
    assert "retry" in texts(".task") and "D is out" in texts("#views")[0]
    assert "map_input_records 4,000" in texts(".counters")[0]
    photograph("recovered")

    odd = manager.get_cache(MARKUP)
    odd[MARKUP] = MARKUP
    with pytest.raises(JobError):
        MapReduceTask(odd).named(MARKUP).mapped_with(lambda k, v: [int(v)]).reduced_with(
            Sum()
        ).execute()
    (error,) = wait_until(lambda: texts(".job.failed pre"))
    assert MARKUP in error and "[int(v)]" in error and MARKUP in texts("#caches")[0]
    assert texts("img") == [] and browser.get_log("browser") == []
    photograph("failed")
    cluster.nodes["B"].kill()
    wait_until(lambda: "does not answer" in texts("#advice")[0])
