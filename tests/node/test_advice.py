"""The advice on stopping a node is what would really happen."""

import re

from harness import damage
from harness.waiting import wait_until


def test_a_survivor_that_lacks_room(make_cluster):
    cluster = make_cluster(cache={"owners": 1}, container={"memory": {"maxSize": "4MB"}})
    a, b = cluster.form("AB")
    cache = cluster.connect().get_cache()
    cache.put_all({number: bytes(1000) for number in range(1000)})
    assert "safe to stop any one" in cluster.status()["advice"]["text"]
    cache.put_all({number: bytes(1000) for number in range(5000)})
    assert "Stopping any of A, B would stall" in cluster.run("status").stdout
    b.process.terminate()
    b.wait_for_log(f"there is no room on {a.name}")


def test_a_third_node_that_cannot_be_made_up_for(make_cluster):
    cluster = make_cluster(container={"memory": {"maxSize": "4MB"}})
    *_, c = cluster.form("ABC")
    cluster.connect().get_cache().put_all({number: bytes(1000) for number in range(4400)})
    assert "would leave data short of a copy" in cluster.status()["advice"]["text"]
    assert c.stop() == 0
    wait_until(lambda: cluster.status()["shortage"])


def test_the_disk_and_a_repair_show(make_cluster):
    cluster = make_cluster(persistent=True)
    cluster.form("AB")
    cluster.connect().get_cache().put_all({number: bytes(1000) for number in range(5000)})
    assert all(m["disk_bytes"] > 5_000_000 < m["memory_bytes"] for m in cluster.status()["members"])
    cluster.shut_down()
    for pack in (cluster.data_folder("B") / "blocks").iterdir():
        damage.delete(pack, None)
    cluster.form("AB")
    repaired = r"B found damage in (\d+) segments at .*; \1 replaced\n"
    wait_until(lambda: re.search(repaired, cluster.run("status").stdout))


def test_a_repair_tells_what_is_lost(make_cluster):
    def start_without_blocks(name):
        for pack in (cluster.data_folder(name) / "blocks").iterdir():
            damage.delete(pack, None)
        cluster.start(name)

    def repair_of(name):
        members = cluster.status("--node", name)["members"]
        return next((m["repairs"][0] for m in members if m["name"] == name and m["repairs"]), {})

    cluster = make_cluster(persistent=True)
    cluster.form("ABC")
    cluster.connect().get_cache().put_all({number: bytes(1000) for number in range(5000)})
    cluster.shut_down()
    start_without_blocks("A")
    start_without_blocks("B")
    cluster.start("C")
    lost = len(cluster.wait(3)["caches"]["default"]["lost_segments"])
    wait_until(lambda: repair_of("A").get("is_over"))
    kept = repair_of("A")["segments"] - lost
    expected = f"{lost} lost, as no copy was sound, and {kept} replaced"
    assert lost and repair_of("A")["state"] == expected
