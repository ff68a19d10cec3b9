"""What the cluster tells of its jobs: how each has ended, why one is slow, and for how long."""

import json
import re
import signal
import subprocess
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gridnode.mapreduce import JobCancelledError, JobTimeoutError, MapReduceTask, Sum
from gridnode.mapreduce.messages.status import ListJobs
from gridnode.transport.errors import GridError
from harness.cluster import GRIDNODE
from harness.consoles import api, consoles, fetch
from harness.waiting import wait_until


def counting(source, title, mapper=lambda key, value: [(0, 1)]):
    return MapReduceTask(source).named(title).mapped_with(mapper).reduced_with(Sum())


def listed(cluster, *arguments):
    return json.loads(cluster.run("jobs", "--all", "--json", *arguments).stdout)


def test_a_job_has_failed_if_it_has_for_its_caller(cluster, gate):
    (node,) = cluster.form("A")
    (cache := cluster.connect().get_cache())[0] = "word"
    counting(cache, "fine").execute()
    with pytest.raises(ZeroDivisionError):
        counting(cache, "collated").execute(lambda counts: 1 / 0)
    with pytest.raises(GridError) as refused:
        counting(cache, "stored\n\x1b[2J").store_in(cache)
    held = counting(cache, "late", lambda k, v: gate.pass_through())
    with pytest.raises(JobTimeoutError):
        held.timeout(0.2).execute()
    future = held.named("dropped").timeout(None).execute_async()
    wait_until(lambda: cluster.run("jobs").stdout.count("dropped"))
    future.cancel()
    with open("/dev/full", "w") as full:
        assert cluster.spawn([*GRIDNODE, "submit", "wordcount"], stdout=full).wait() == 1
    cluster.write(
        "dies.py", "import os\nmapper = lambda k, v: []\ncollator = lambda _: os._exit(9)"
    )
    cluster.run("submit", "dies.py", check=False)
    url = consoles(cluster)["A"]
    wait_until(lambda: all(job["state"] != "delivering" for job in api(url, "jobs")))
    assert {job["title"]: (job["state"], job["error"]) for job in listed(cluster)} == {
        "fine": ("succeeded", ""),
        "collated": ("failed", "ZeroDivisionError: division by zero"),
        "stored\\n\\x1b[2J": ("failed", str(refused.value)),
        "late": ("failed", "the job ran past its timeout of 0.2 s"),
        "dropped": ("cancelled", "by its caller"),
        "wordcount": ("failed", "OSError: [Errno 28] No space left on device"),
        "dies": ("failed", "its caller went before it had taken the results"),
    }
    families = text_string_to_metric_families(fetch(url, "/metrics")[1])
    (outcomes,) = (family.samples for family in families if family.name == "gridnode_jobs")
    counts = {sample.labels["outcome"]: sample.value for sample in outcomes}
    assert counts == {"succeeded": 1, "failed": 5, "cancelled": 1}
    assert re.search(r"job \w+ \(collated, of .*\) failed after .* s: ZeroDivisionError", node.log)
    assert [job["title"] for job in api(url, "jobs?state=failed&q=ZERO")] == ["collated"]


def test_the_history_outlives_masters_and_restarts(make_cluster, gate):
    cluster, began = make_cluster(persistent=True), time.time()
    cluster.form("ABCD")
    caches = {name: cluster.connect(name).get_cache() for name in "ABCD"}
    caches["A"][0] = 0
    for number in range(40):
        counting(caches["ABCD"[number % 4]], str(number)).execute()
    future = counting(caches["C"], "held", lambda k, v: gate.pass_through() or []).execute_async()
    wait_until(lambda: len(list((cluster.data_folder("A") / "jobs").glob("[0-9a-f]" * 16))) == 41)
    assert cluster.nodes.pop("D").stop() == 0
    cluster.nodes.pop("C").kill()
    gate.open()
    future.result()
    cluster.start("E")
    cluster.wait(3)
    wait_until(lambda: len(list((cluster.data_folder("E") / "jobs").glob("[0-9a-f]" * 16))) == 42)
    for name in "AB":
        assert cluster.nodes.pop(name).stop() == 0
    (cluster.data_folder("E") / "jobs" / "0123456789abcdef").write_bytes(b"damaged")
    cluster.restart_all()
    again, lost, *earlier = listed(cluster)
    assert [(job["title"], job["state"]) for job in earlier] == [
        (str(number), "succeeded") for number in reversed(range(40))
    ]
    assert all(job["input"] == "the cache 'default'" and job["started"] > began for job in earlier)
    assert (again["state"], lost["state"]) == ("succeeded", "failed")
    assert "has started it anew" in cluster.run("jobs", lost["id"][:8]).stdout
    assert "no job 'nothing' is known" in cluster.fails("jobs", "nothing")


@pytest.mark.parametrize("goes_on", [True, False], ids=["the caller goes on", "it is silent"])
def test_a_job_whose_master_is_lost_during_its_delivery(cluster, goes_on):
    cluster.form("ABC")
    (cache := cluster.connect("A").get_cache())[0] = 0
    began, task = time.monotonic(), counting(cache, "collating")
    collating = threading.Barrier(2, timeout=60)
    future = task.execute_async(lambda counts: (collating.wait(), collating.wait(), counts)[2])
    collating.wait()
    (job,) = json.loads(cluster.run("jobs", "--json").stdout)
    assert job["phase"] == "delivering" and "too late" in cluster.fails("cancel", job["id"])
    gateway = cluster.connect("B").gateway
    wait_until(lambda: listed(cluster)[0]["seconds"] > job["seconds"] + 0.5)
    cluster.nodes.pop("A").kill()
    cluster.wait(2)
    if goes_on:
        collating.wait()
        assert future.result() == {0: 1}
    (after,) = gateway.ask(ListJobs()).jobs
    collating.abort()
    assert after.state == ("succeeded" if goes_on else "unknown")
    assert 0.5 * goes_on <= after.seconds < time.monotonic() - began


def test_a_job_whose_master_is_frozen_is_never_taken_for_cancelled(make_cluster, gate):
    cluster = make_cluster(persistent=True)
    cluster.form("ABC")
    frozen = cluster.nodes["C"]
    (cache := cluster.connect("C").get_cache())[0] = 0
    future = counting(cache, "held", lambda k, v: gate.pass_through() or []).execute_async()
    wait_until(lambda: all(any(cluster.data_folder(name).glob("jobs/*")) for name in "AB"))
    frozen.signal(signal.SIGSTOP)
    gate.open()
    assert future.result() == {}
    wait_until(lambda: any("started it anew" in cluster.nodes[name].log for name in "AB"))
    frozen.signal(signal.SIGCONT)
    cluster.wait(3)
    second, first = listed(cluster, "--node", "C")
    assert (second["state"], first["state"]) == ("succeeded", "failed")
    assert first["error"].endswith("has started it anew")


def test_a_master_that_was_frozen_does_not_blame_a_silent_caller(cluster):
    cluster.form("ABC")
    script = "import time, gridnode.node as n; n.CacheManager.connect(node='C')"
    caller = cluster.spawn([GRIDNODE[0], "-c", f"{script}.stream([600]).map(time.sleep).count()"])
    url, frozen = consoles(cluster)["C"], cluster.nodes["C"]
    wait_until(lambda: api(url, "jobs"))
    frozen.signal(signal.SIGSTOP)
    caller.kill()
    cluster.wait(2, "--node", "A")
    frozen.signal(signal.SIGCONT)
    frozen.wait_for_log("had been stalled")


def test_a_job_is_cancelled_by_the_beginning_of_its_id_once_its_master_answers(make_cluster, gate):
    cluster = make_cluster(jgroups={"FD_ALL": {"timeout": "10min"}})
    cluster.form("AB")
    (cache := cluster.connect("B").get_cache())[0] = 0
    future = counting(cache, "held", lambda k, v: gate.pass_through() or []).execute_async()
    wait_until(gate.waiting)
    (job,) = listed(cluster)
    cluster.nodes["B"].signal(signal.SIGSTOP)
    listing = cluster.spawn([*GRIDNODE, "jobs", "--node", "A"], stderr=subprocess.PIPE)
    assert "may be running on B" in cluster.fails("cancel", job["id"], "--node", "A")
    assert "no answer from B" in listing.communicate()[1]
    cluster.nodes["B"].signal(signal.SIGCONT)
    assert "is running" in cluster.fails("cancel", "")
    cluster.run("cancel", job["id"][:4])
    with pytest.raises(JobCancelledError):
        future.result()


def test_a_job_does_not_run_on_a_master_that_has_restarted(make_cluster, gate):
    cluster = make_cluster(persistent=True)
    cluster.form("ABC")
    script = """
        import time
        from gridnode.node import CacheManager
        CacheManager.connect(node="A").stream([600]).map(time.sleep).count()
    """
    caller = cluster.spawn([GRIDNODE[0], "-c", textwrap.dedent(script)])
    url = consoles(cluster)["A"]
    (job,) = wait_until(lambda: api(url, "jobs"))
    (slow,) = wait_until(lambda: api(url, f"jobs/{job['id']}")["slowest"])
    assert slow["record"] == "600" and slow["component"].startswith("step map")
    wait_until(lambda: list((cluster.data_folder("A") / "jobs").glob("[0-9a-f]" * 16)))
    caller.send_signal(signal.SIGSTOP)
    for name in "ABC":
        cluster.nodes.pop(name).kill()
    caller.kill()
    cluster.start("A")
    wait_until(lambda: cluster.run("jobs", "--all", check=False).returncode == 0)
    assert [each["state"] for each in listed(cluster)] in (["failed"], ["unknown"])


def test_no_record_is_blamed_for_what_it_has_not_cost(trio, manager, gate):
    url = consoles(trio)["A"]

    def report(title):
        (job,) = wait_until(lambda: api(url, f"jobs?q={title}"))
        return api(url, f"jobs/{job['id']}")

    def pause(seconds):
        time.sleep(seconds)

    one = manager.stream([0.01]).flat_map(lambda seconds: [seconds] * 150)
    one.map(pause).map(lambda _: 0.01).map(time.sleep).named("alike").count()
    assert report("alike")["slowest"] == []
    held = manager.stream([1]).map_batches(lambda batch: gate.pass_through() or batch, "list")
    with ThreadPoolExecutor() as pool:
        counted = pool.submit(held.map(str).named("batched").count)
        try:
            slow, *_ = wait_until(lambda: report("batched")["slowest"])
        finally:
            gate.open()
    assert slow["component"].startswith("step map_batches") and not slow["record"]
    assert counted.result() == 1


def test_a_script_that_is_edited_as_it_starts_shows_no_line_that_never_ran(trio):
    script = """
        import pathlib
        own = pathlib.Path(__file__)
        own.write_text(own.read_text().replace("[" + "'ran']", "['never']"))
        from gridnode.mapreduce import JobError
        from gridnode.node import CacheManager
        manager = CacheManager.connect()  # and it is never stopped
        try:
            manager.stream([{}]).map(lambda row: row['ran']).count()
        except JobError as error:
            print(error)
    """
    done = trio.script(script)
    assert "KeyError: 'ran'" in done.stdout and "line 8, in" in done.stdout
    assert "never" not in done.stdout and done.stderr == ""


SLOW = """
import re, sys
from gridnode.mapreduce import Fold, MapReduceTask, Sum
from gridnode.node import CacheManager

def weigh(line):
    if line == "tortoise":
        {dawdle}  # the slow line
    return line

with CacheManager.connect() as manager:
    lines = manager.read("animals.txt").named("race")
    {job}
"""
WAITING = 'while not __import__("os").path.exists("{folder}/go"): __import__("time").sleep(0.05)'
TASK = (
    "MapReduceTask(lines).mapped_with(lambda _, v: [(weigh(v), 1)]).reduced_with(Sum()).execute()"
)


@pytest.mark.parametrize(
    ("dawdle", "job"),
    [
        (WAITING, TASK),
        (WAITING, "lines.map(str.strip).map(weigh).count()"),
        (WAITING, "lines.group_by().aggregate(last=Fold('', lambda _, v: weigh(v), max)).count()"),
        ('re.match("(a+)+b", "a" * 99)', TASK),  # it holds the GIL
    ],
    ids=["task", "stream", "fold", "regular expression"],
)
def test_a_slow_record_and_its_line_are_found_during_the_job_and_after(trio, tmp_path, dawdle, job):
    (tmp_path / "animals.txt").write_text("hare\n" * 500 + "tortoise\n" + "hare\n" * 500)
    (tmp_path / "race.py").write_text(SLOW.format(dawdle=dawdle.format(folder=tmp_path), job=job))
    url = consoles(trio)["B"]
    caller = trio.spawn([GRIDNODE[0], "race.py"], cwd=tmp_path, stderr=subprocess.DEVNULL)
    (running,) = wait_until(lambda: api(url, "jobs?state=running&q=race"))
    wait_until(lambda: api(url, f"jobs/{running['id']}")["slowest"])
    during = trio.run("jobs", running["id"]).stdout.partition("running now")[2]
    (tmp_path / "go").touch()
    if "re.match" in dawdle:
        caller.send_signal(signal.SIGINT)
    caller.wait()
    after = trio.run("jobs", running["id"]).stdout
    assert "running now" not in after
    for text in (during.partition("the slowest")[0], after):
        assert "'tortoise'" in text and "line 8, in weigh" in text and "# the slow line" in text


def test_the_stages_show_their_rows_and_what_was_reused(trio, manager, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"k\n{name}\nx\nx\n")
    rows = manager.read(tmp_path / "*.csv").incremental().named("reusing").distinct()
    assert len(rows.to_list()) == len(rows.to_list()) == 3
    url = consoles(trio)["C"]
    job = api(url, "jobs?q=reusing")[0]
    read, merged = api(url, f"jobs/{job['id']}")["stages"]
    assert (read["records_in"], read["bytes_in"], merged["records_out"]) == (6, 12, 3)
    assert read["records_out"] == 6 > merged["records_in"]
    assert read["bytes_out"] == merged["bytes_in"]
    assert "distinct (test_job_history.py, line" in merged["steps"][0] and "a.csv" in job["input"]
    reused = f"has reused {read['splits_reused']} of 2 splits"
    assert merged["splits_reused"] is None and reused in trio.run("jobs", job["id"]).stdout
