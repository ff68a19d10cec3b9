"""The console in a browser."""

import contextlib
import functools
import signal
import socket
import threading
from urllib.parse import urlsplit

import pytest
from selenium.webdriver import ActionChains

from gridnode.mapreduce import JobError, MapReduceTask, Sum
from harness.browser import chromium
from harness.cluster import BRISK, GRIDNODE
from harness.consoles import consoles, page
from harness.waiting import wait_until

MARKUP = '<img src=x onerror="document.title=1">'
PATIENT = {"FD_ALL": {"timeout": "10min"}}


@pytest.fixture
def browser(without):
    with chromium(without) as started:
        yield started


def counting(cache, mapper=lambda key, value: [(0, 1)]):
    return MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum())


def test_the_pages_follow_a_cluster_while_a_node_is_killed(make_cluster, browser, gate):
    cluster = make_cluster(jgroups=PATIENT, persistent=True)

    def words(key, value):
        gate.pass_through()
        yield key % 100, 1

    cluster.form("AB")  # first, so that a frozen C is not the one to propose
    cluster.start("C")
    cluster.start("D")
    cluster.wait(4)
    manager = cluster.connect("A")
    cache = manager.get_cache()
    cache.put_all((number, "text " * 200) for number in range(4000))
    browser.open(consoles(cluster)["B"])
    browser.shows("#advice.good", "Even killing one")
    wait_until(lambda: len(browser.texts("#members a")) == 4)
    assert len(browser.texts(".segment")) == 256 and "disk" in browser.texts("#members th")

    future = MapReduceTask(cache, True).mapped_with(words).reduced_with(Sum()).execute_async()
    wait_until(lambda: len(gate.waiting()) == 4)
    cluster.nodes["C"].signal(signal.SIGSTOP)  # so that the rebalance stays in view
    cluster.nodes["D"].kill()
    wait_until(lambda: browser.texts(".segment.moving"))
    browser.shows("#advice.caution", "Do not stop")
    cluster.nodes["C"].signal(signal.SIGCONT)
    wait_until(lambda: browser.texts("#advice.good") and len(browser.texts("#members a")) == 3)
    browser.shows("#views", "D is out")
    wait_until(lambda: len(browser.texts(".chart polyline")) == 4 * 3)
    browser.photograph("cluster-3")

    browser.click("Jobs")
    browser.click("words")
    browser.shows("#running", "gate.pass_through()", "'text text")
    browser.photograph("running-3")
    gate.open()
    assert future.result() == dict.fromkeys(range(100), 40)
    browser.shows("#job", "succeeded", "over the cache 'default'")
    assert "retry" in browser.texts(".task") and "map_input_records 4,000" in browser.text(
        "#counters"
    )
    assert browser.texts("#stages [data-label='rows in']")[0] == "4,000"
    browser.photograph("job-3")

    (odd := manager.get_cache(MARKUP))[MARKUP] = MARKUP
    with pytest.raises(JobError):
        counting(odd, lambda k, v: [int(v)]).named(MARKUP).execute()
    browser.click("Jobs")
    browser.shows("#jobs", MARKUP, "words")
    browser.photograph("jobs-3")
    browser.driver.find_element("name", "q").send_keys("valueerror")
    wait_until(lambda: len(browser.texts("#jobs tbody tr")) == 1)
    browser.driver.refresh()
    browser.click(MARKUP)
    browser.shows("#job pre", MARKUP, "[int(v)]")
    browser.click("Caches")
    assert "__tmp" not in browser.shows("#caches", "default", "4,000")
    browser.photograph("caches-3")
    browser.click(MARKUP)
    browser.shows("#cache", MARKUP, "entries: 1;")
    browser.photograph("cache-3")
    assert browser.texts("img") == [] and browser.driver.get_log("browser") == []


def test_a_selection_and_clicks_outlast_the_redrawing(trio, browser, cache, gate):
    cache.put_all(dict.fromkeys(range(30)))
    future = counting(cache, lambda k, v: gate.pass_through() or []).named("held").execute_async()
    browser.open(page(consoles(trio)["B"], "/jobs"))
    browser.shows("#jobs", "held")
    # The button goes down, the row is redrawn, and only then it comes up.
    took = functools.partial(browser.texts, "#jobs tbody tr:first-child .number")
    row, before = browser.driver.find_element("link text", "held"), took()
    ActionChains(browser.driver).click_and_hold(row).perform()
    counting(trio.connect().get_cache(cache.name)).on_keys([]).execute()
    wait_until(lambda: took() != before)
    ActionChains(browser.driver).release().perform()
    browser.shows("#running pre", "pass_through")
    browser.run("getSelection().selectAllChildren(document.querySelector('#running pre'))")
    selection = functools.partial(browser.run, "return String(getSelection())")
    selected, before = selection(), browser.text("#running .bad")
    wait_until(lambda: browser.text("#running .bad") != before)
    assert "pass_through" in selected == selection()
    gate.open()
    future.result()


def test_a_stale_page_is_dimmed_and_says_why(cluster, browser):
    cluster.settings["console"] = {"port": 18080}
    cluster.write_config("infinispan.yaml")
    (node,) = cluster.form("A")
    browser.open(consoles(cluster)["A"])
    browser.shows("#advice", "only node")
    browser.run("document.body.style.height = '5000px'; scrollTo(0, 3000)")
    node.signal(signal.SIGSTOP)
    browser.shows(".is-stale #stale", "Node A does not answer")
    assert (
        0
        <= browser.run("return document.getElementById('stale').getBoundingClientRect().top")
        < 200
    )
    node.signal(signal.SIGCONT)
    wait_until(lambda: not browser.texts(".is-stale"))
    node.stop()
    browser.shows(".is-stale #stale", "Node A has stopped")
    cluster.start("A")
    browser.shows(".is-stale #stale", "has a new token")


def test_a_loss_is_red_and_its_counts_are_no_totals(make_cluster, browser):
    cluster = make_cluster(cache={"owners": 1}, jgroups=BRISK)
    senior, junior = cluster.form("AB")
    cluster.connect(senior.name).get_cache().put_all(dict.fromkeys(range(500)))
    left = cluster.status()["caches"]["default"]["nodes"][senior.name]["entries"]
    browser.open(page(consoles(cluster)[senior.name], "/caches"))
    browser.shows("#advice.caution", "Killing one loses its data")
    junior.signal(signal.SIGSTOP)
    browser.shows("#advice.bad", "out of reach", junior.name, "declare-dead")
    browser.shows("#caches", f"at least {left}")
    junior.kill()
    browser.shows("#advice.bad", "Data is lost in: default", "accept-loss")
    browser.shows("#caches", f"at least {left}", "segments lost")
    browser.photograph("lost")
    assert f"at least {left}" in cluster.run("status").stdout
    cluster.run("accept-loss")
    wait_until(lambda: browser.texts("#caches [data-label=entries]") == [str(left)])


def test_twelve_nodes_with_long_names_and_many_caches_and_tasks(make_cluster, browser):
    cluster = make_cluster(jgroups=PATIENT)
    names = [f"rack-seven-shelf-four.example.internal-{number}" for number in range(12)]
    cluster.form(names)
    manager = cluster.connect()
    for number in range(30):
        manager.get_cache(f"customer-orders-{number}")[0] = 0
    (cache := manager.get_cache()).put_all(dict.fromkeys(range(3000)))
    task = MapReduceTask(cache, True).mapped_with(lambda k, v: [(k, 1)]).reduced_with(Sum())
    task.named("wide").partitions(3000).execute()
    browser.open(consoles(cluster)[names[0]])
    browser.shows("#members", *names)
    browser.photograph("cluster-12")
    for link, selector, text in (
        ("Caches", "#caches", "customer-orders-29"),
        ("default", "#cache", names[0]),
        ("Jobs", "#jobs", "wide"),
        ("wide", "#timeline", names[0]),
        ("Cluster", "#members", names[0]),
    ):
        browser.set_width(390)
        browser.click(link)
        browser.shows(selector, text)
        assert browser.run("return document.documentElement.scrollWidth") <= 390
        if link == "wide":
            assert len(set(browser.texts(".lane > span"))) == 12
            titles = browser.run("return [...document.querySelectorAll('.task')].map(e => e.title)")
            counts = [
                title.split()[1]
                for title in titles
                if title.startswith("reduce") and ": done" in title
            ]
            assert sum(int(count) if count.isdecimal() else 1 for count in counts) == 3000
        browser.photograph(f"{link.lower()}-12")


@contextlib.contextmanager
def tunnel(host, port):
    """As `ssh -L` to a port of that host's loopback. Yields the port here."""

    def copy(source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with contextlib.suppress(OSError):
            while near := server.accept()[0]:
                with host.entered():
                    far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far.dup()), (far, near.dup())):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
        server.shutdown(socket.SHUT_RDWR)


def test_across_hosts_a_link_works_or_is_none_and_the_advice_is_true(make_cluster, lan, without):
    cluster, hosts = make_cluster(jgroups=BRISK), lan.add(3)
    cluster.settings["console"] = {"bind_addr": "${console:127.0.0.1}", "port": 8080}
    cluster.write_config("infinispan.yaml")
    cluster.start("A", host=hosts[0])
    cluster.wait(1, host=hosts[0])
    cluster.start("B", host=hosts[1])
    cluster.wait(2, host=hosts[0])
    with hosts[0].entered(), chromium(without) as browser:
        urls = consoles(cluster, host=hosts[0])
        browser.open(urls["A"])
        assert "Even killing" not in browser.shows("#advice.caution", "If A dies", "no majority")
        cluster.start("C", "-D", "console=0.0.0.0", host=hosts[2])
        browser.shows("#advice.good", "Even killing one")
        # B's address is that of A's console here.
        wait_until(lambda: sorted(browser.texts("#members a")) == ["A", "C"])
        browser.click("C")
        browser.shows("header", "as C sees it")
        with tunnel(hosts[1], 8080) as port:
            browser.open(urls["B"].replace(":8080", f":{port}"))
            wait_until(lambda: sorted(browser.texts("#members a")) == ["A", "B", "C"])
            browser.click("B")
            browser.shows("header", "as B sees it")
            assert urlsplit(browser.driver.current_url).port == port
            lan.cut([hosts[1]])
            browser.shows("#advice.bad", "B cannot reach a majority", "out of reach: A, C")
        browser.open(urls["A"])
        browser.shows("#advice.caution", "If A dies")


def test_the_line_that_ran_is_shown_though_no_node_has_the_script(cluster, lan, without):
    node_host, callers_host = lan.add(2)
    script = """
        from gridnode.mapreduce import MapReduceTask, Sum
        from gridnode.node import CacheManager

        def mapper(place, line):
            yield 1 / len(line), 1  # the line that ran

        open(__file__, "w").write("edited\\n" * 20)
        with CacheManager.connect(properties={"bind": "%s"}) as manager:
            MapReduceTask(manager.read("user/a.txt")).mapped_with(mapper).reduced_with(Sum()).execute()
    """
    path = cluster.write("user/job.py", script % callers_host.address)
    cluster.write("user/a.txt", "one\r\ntwo\r\n\r\n")
    hide = 'mount -t tmpfs none user && yes older | head -20 > user/job.py && exec "$@"'
    cluster.node_command = ["unshare", "--mount", "sh", "-c", hide, "sh", *GRIDNODE]
    cluster.form("A", [node_host])
    assert cluster.spawn([GRIDNODE[0], path], callers_host).wait() == 1
    with node_host.entered(), chromium(without) as browser:
        browser.open(page(consoles(cluster, host=node_host)["A"], "/jobs"))
        browser.click("mapper")
        text = browser.shows("#job pre", "# the line that ran", "line 3 of")
        assert "older" not in text and "edited" not in text
        browser.photograph("failed")


def test_a_restarting_cluster_says_whom_it_awaits(make_cluster, lan, without):
    cluster, hosts = make_cluster(persistent=True), lan.add(3)
    cluster.form("ABC", hosts)
    cluster.shut_down(hosts[0])
    node = cluster.start("A", host=hosts[0])
    node.wait_for_log("console at")
    with hosts[0].entered(), chromium(without) as browser:
        browser.open(node.log.partition("console at ")[2].split()[0])
        browser.shows("#awaited", "B", hosts[1].address, "C")
        browser.shows("#advice.bad", "it awaits B", "declare-dead")
        browser.photograph("awaiting")
        cluster.start("B", host=hosts[1])
        cluster.start("C", host=hosts[2])
        browser.shows("#advice.good", "safe")
        assert not browser.texts("#awaited")
        assert "joined" not in browser.shows("#views", "A restarted")
