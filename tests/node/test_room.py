"""Real nodes that have no room for their share."""

import signal

import pytest

from harness.cluster import BRISK
from harness.waiting import wait_until


def entries():
    return {number: bytes(4000) for number in range(2000)}


LIMIT_BYTES = 1_000_000


@pytest.mark.parametrize("ending", ["a node comes", "time runs out"])
def test_a_small_node_takes_what_fits_and_the_rest_is_said_to_be_short(make_cluster, ending):
    cluster = make_cluster(
        container={"memory": {"maxSize": "${limit:100MB}"}},
        transport={"handoverTimeout": "100s" if ending == "a node comes" else "5s"},
        jgroups=BRISK,
    )
    (large,) = cluster.form("A")
    cluster.connect().get_cache().put_all(entries())
    cluster.start("B", "-D", f"limit={LIMIT_BYTES}")

    def short_and_at_rest():
        status = cluster.status()
        return status if status["shortage"] and len(status["problems"]) == 1 else None

    status = wait_until(short_and_at_rest)
    _, b = status["members"]
    assert not status["safe"] and 0.8 * LIMIT_BYTES < b["stored_bytes"] <= 0.9 * LIMIT_BYTES
    held = status["caches"]["default"]["nodes"]
    segments, size = 256 - b["segments"], held["A"]["stored_bytes"] - held["B"]["stored_bytes"]
    assert status["shortage"] == {"segments": segments, "bytes": size, "full_nodes": ["B"]}
    assert (
        f"not safe: {segments} segments lack an owner (about {size / 1e6:.1f} MB), as there is no "
        "room on B: remove entries, add a node, or raise memory.maxSize"
    ) in cluster.run("status").stdout

    cache = cluster.connect("B").get_cache()
    cache.put_all(more := {-number: number for number in range(1, 500)})
    large.signal(signal.SIGTERM)
    large.wait_for_log("waiting to hand over, as there is no room on B for the only copies")
    if ending == "a node comes":
        assert cache == entries() | more
        cluster.start("C")
        assert large.process.wait(60) == 0 and cache == entries() | more
        cache.clear()
        assert cluster.wait(2)["shortage"] is None
    else:
        assert large.process.wait(60) == 1
        assert "(handoverTimeout), and there is no room on B" in large.log
