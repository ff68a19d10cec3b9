"""Damage to blocks costs no more than it must, and leaves a trace."""

import os
import re

from gridnode.node import DataLostError
from gridnode.node.cli.operate import status_of
from harness import damage


def filled(make_cluster, names, **cache):
    cluster = make_cluster(
        persistent=True, cache={"segments": 16, **cache}, container={"memory": {"maxSize": "2MB"}}
    )
    cluster.form(names)
    entries = {number: os.urandom(1000) for number in range(10_000)}
    cluster.connect().get_cache().put_all(entries)
    return cluster, entries


def test_damage_that_a_rebuild_meets_is_mended_when_the_dead_owner_returns(make_cluster):
    cluster, entries = filled(make_cluster, "ABC")
    manager = cluster.connect("B")
    damage.zero_blocks(cluster.data_folder("A"))
    cluster.nodes["C"].kill()
    cluster.nodes["B"].wait_for_log("segments are unavailable until C returns")
    cluster.start("C")
    cluster.wait(3)
    assert manager.get_cache() == entries


def test_damage_that_a_read_meets_is_logged_and_set_aside(make_cluster):
    cluster, entries = filled(make_cluster, "A", owners=1)
    manager, node = cluster.connect(), cluster.nodes["A"]
    damage.zero_blocks(cluster.data_folder("A"))
    for key in range(300):
        try:
            assert manager.get_cache()[key] == entries[key]
        except DataLostError:
            continue
    lost = len(status_of(manager).caches["default"].lost_segments)
    assert lost > 5
    node.wait_for_log(f"the damage in {lost} segments: {lost} lost, as no copy was sound")
    node.wait_for_log("a copy is set aside")
    assert re.search(f"A found damage in {lost} segments", cluster.run("status").stdout)


def test_a_loss_that_a_start_finds_is_logged(make_cluster):
    cluster, _ = filled(make_cluster, "A", owners=1)
    cluster.shut_down()
    damage.zero_blocks(cluster.data_folder("A"))
    cluster.start("A").wait_for_log("cache 'default': every copy of 16 segments is lost")
