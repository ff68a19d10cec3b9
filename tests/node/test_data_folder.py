"""A data folder by itself: which one a node takes, and what it makes of damage."""

import errno
import os
import random
import re
import shutil
import threading
from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace

from gridnode.node import ConfigError
from gridnode.node.config.model import Config
from gridnode.node.disk import record
from gridnode.node.disk.data_folder import DataFolder
from gridnode.node.disk.files import Files
from gridnode.node.disk.space import Space
from gridnode.node.disk.writer import Writer
from gridnode.node.storage import journal, segment
from gridnode.node.storage.disk import Commit, Place
from gridnode.node.storage.durable import DurableStore, Opening
from gridnode.node.storage.log import Change, Drop, MoveIn, Removal, Write
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.network.sockets import Network
from harness import damage
from simulator.clients import batch_of, payload

SLOTS = 4


@pytest.fixture
def config(tmp_path):
    return Config(cluster="a/b", data_dir=str(tmp_path / "data"))


def named(config, name):
    return replace(config, node_name=name)


def test_names_stay_within_their_folder(config, tmp_path):
    names = ["..", "../x", ".hidden", "a/b", "é" * 255, "é" * 254]
    folders = [DataFolder(named(config, name), "") for name in names]
    assert {folder.path.parent for folder in folders} == {tmp_path / "data" / "a%2Fb"}
    assert len({folder.path.resolve() for folder in folders}) == len(names)
    assert {folder.path.stat().st_mode & 0o777 for folder in folders} == {0o700}
    for folder in folders:
        folder.close(True, False)


def test_a_node_with_no_name_takes_a_free_folder_that_such_a_node_made(config):
    DataFolder(named(config, "A"), "").close(True, False)
    first, second = DataFolder(config, "host-1"), DataFolder(config, "host-1")
    first.close(True, has_handed_over=True)
    second.close(True, has_handed_over=False)
    again = [DataFolder(config, "other-2") for _ in range(3)]
    assert [folder.name for folder in again] == ["host-1-2", "host-1", "other-2"]
    for folder in again:
        folder.close(True, False)


@pytest.mark.parametrize("name", ["A", None])
def test_a_folder_of_other_discovery_settings_opens_only_when_asked(config, name):
    folder = DataFolder(named(config, name), "A")
    folder.close(True, False)
    other = replace(named(config, name), network=Network(mcast_port=1234))
    with pytest.raises(ConfigError, match=f"--data-dir {folder.path.parent} once"):
        DataFolder(other, "B")
    for asked in (replace(other, data_dir=str(folder.path.parent)), other):
        again = DataFolder(asked, "B")
        again.close(True, False)
        assert again.path == folder.path


def test_no_cluster_is_founded_beside_a_folder_that_has_lost_its_record(config):
    lost = DataFolder(config, "first")
    lost.close(True, False)
    for path in record.record_paths(lost.path):
        path.unlink()
    for name in ("second", "third"):
        folder = DataFolder(named(config, name), "")
        folder.close(True, False)
        assert "first has lost its record" in folder.why_not_found
        DataFolder(named(config, "first"), "").close(True, False)  # which gives it a new record


def test_a_newer_format_is_refused_untouched(config, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in damage.stored_files(folder.path)}

    with monkeypatch.context() as patch:
        patch.setattr(record, "FORMAT", 2)
        folder = DataFolder(config, "A")
        folder.close(True, False)
    before = contents()
    for name in ("A", None):
        with pytest.raises(ConfigError, match="format 2, and this release reads format 1"):
            DataFolder(named(config, name), "B")
    assert contents() == before


def test_a_network_filesystem_is_refused(config, tmp_path, monkeypatch):
    mounts = [("/", "ext4"), (str(tmp_path), "nfs4")]
    found = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)
    with pytest.raises(ConfigError, match=r"nfs4.*--data-dir.*--no-persistence"):
        DataFolder(config, "A")
    assert not (tmp_path / "data").exists()


def test_a_failed_sync_is_not_tried_again(config, monkeypatch):
    folder, calls, failures, has_ended = DataFolder(config, "A"), [], [], threading.Event()

    def failing(_):
        calls.append("sync")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", failing)
        writer = Writer(
            folder.files,
            Space(folder.path),
            lambda: calls.append("synced") or has_ended.set(),
            lambda error: failures.append(error) or has_ended.set(),
        )
        writer.write(Commit(blocks={1: b"block"}))
        has_ended.wait()
        writer.close()
    folder.close(False, False)
    assert calls == ["sync"] and "a sync failed" in str(failures[0])


def opened(config):
    folder = DataFolder(named(config, "A"), "")
    return folder, DurableStore(5000, Opening(folder.files, 1, 0, (1,) * SLOTS, 0.0), 0)


def entries_of(replica):
    batch = replica.segment(1).read().unpacked()
    expiries = batch.expiries or [None] * len(batch)
    return dict(zip(batch.keys, zip(batch.payloads, expiries, strict=True), strict=True))


def write_at_random(folder, store, source):
    """Returns each slot's entries."""
    model = [{} for _ in range(SLOTS)]
    store.keep_only(dict.fromkeys(range(SLOTS), 1), set(range(SLOTS)))
    for value in range(1, 400):
        slot, keys = source.randrange(SLOTS), [b"k%d" % n for n in source.sample(range(60), 6)]
        expiry = source.choice([None, None, 1000.0 + value])
        edit = Write(
            1,
            Batch.lasting(keys, [payload(value)] * 6, expiry) if expiry else batch_of(keys, value),
        )
        model[slot] |= dict.fromkeys(keys, (payload(value), expiry))
        if source.random() < 0.2:
            edit = Removal(1, [key for key in keys if model[slot].pop(key)])
        position = store.replicas[slot].position
        store.apply(Change(slot, position, position + 1, edit), 0)
        if value % 30 == 0:
            store.plan_upkeep()
        store.keep_up()
        if value % 3 == 0 and (commit := store.take_commit()):
            folder.files.write(commit)
            store.on_synced()
            folder.files.tidy(may_copy=True)
    return model


@pytest.mark.parametrize("is_closed", [False, True])
def test_whatever_befalls_one_file_a_slot_is_whole_or_known_to_be_damaged(
    config, tmp_path, monkeypatch, is_closed
):
    monkeypatch.setattr(journal, "_LEAST_LOG_BYTES", 5000)
    monkeypatch.setattr(segment, "_BYTES_WORTH_SHELVING", 2000)
    source, outcomes = random.Random(is_closed), set()
    folder, store = opened(config)
    model = write_at_random(folder, store, source)
    assert [entries_of(store.replicas[slot]) for slot in range(SLOTS)] == model
    shutil.copytree(folder.path, tmp_path / "killed")
    folder.close(True, False)
    shutil.copytree(folder.path, tmp_path / "closed")
    for trial in range(60):
        damage.put_in_place(tmp_path / ("closed" if is_closed else "killed"), folder.path)
        harm = damage.harm_a_file(folder.path, source) if trial else "none"
        folder, store = opened(config)
        for slot in set(range(SLOTS)) - store.damaged:
            assert entries_of(store.replicas[slot]) == model[slot], harm
        assert not store.damaged or not re.search("none|record|trace", harm)
        outcomes.add(bool(store.damaged))
        folder.close(True, False)
    assert outcomes == {False, True}


@pytest.mark.parametrize("is_closed", [False, True])
def test_without_its_trace_a_database_counts_only_if_it_was_closed(config, tmp_path, is_closed):
    folder, store = opened(config)
    write_at_random(folder, store, random.Random(1))
    if is_closed:
        folder.close(True, False)
    left = shutil.ignore_patterns("*-wal", "trace*")
    shutil.copytree(folder.path, tmp_path / "copy", ignore=left)
    if not is_closed:
        folder.close(True, False)
    files = Files(tmp_path / "copy", [Place(1, n) for n in range(SLOTS)], is_closed, lambda: None)
    store = DurableStore(5000, Opening(files, 1, 0, (1,) * SLOTS, 0.0), 0)
    assert set(store.damaged) == (set() if is_closed else set(range(SLOTS)))
    files.close()


@pytest.mark.parametrize("has_checkpoint", [False, True])
@pytest.mark.parametrize(
    ("edits", "is_damaged"),
    [
        ([Drop([2])], False),
        ([MoveIn(3, 2, True), Drop([3])], False),
        ([MoveIn(1, 2, True)], True),
        ([MoveIn(3, 2, True), MoveIn(1, 3, True), Drop([2, 3])], True),
        ([], True),
    ],
)
def test_damage_to_what_was_dropped_costs_nothing(config, has_checkpoint, edits, is_damaged):
    def log(edit):
        position = store.replicas[0].position
        store.apply(Change(0, position, position + 1, edit), 0)

    folder, store = opened(config)
    store.keep_only({0: 1}, {0})
    log(Write(2, batch_of([b"in a block"], 1)))
    if has_checkpoint:
        store.journal.checkpoint(Place(1, 0), store.replicas[0], may_keep_log=False)
    for edit in [*edits, Write(1, batch_of([b"new"], 2))]:
        log(edit)
    folder.files.write(store.take_commit())
    folder.close(True, False)
    damage.zero_blocks(folder.path)
    folder, store = opened(config)
    assert bool(store.damaged) == is_damaged
    assert entries_of(store.replicas[0]) == ({} if is_damaged else {b"new": (payload(2), None)})
    folder.close(True, False)


def test_a_returning_node_is_also_sent_the_changes_that_are_yet_to_be_synced(config):
    folder, store = opened(config)
    store.keep_only({0: 1}, {0})
    start = store.replicas[0].position
    changes = [Change(0, start + n, start + n + 1, Removal(1, [b"%d" % n])) for n in range(3)]
    store.apply(changes[0], 0)
    folder.files.write(store.take_commit())
    store.on_synced()
    store.apply(changes[1], 0)
    commit = store.take_commit()
    store.apply(changes[2], 0)
    assert list(store.changes_after(0, start)) == changes
    folder.files.write(commit)
    for known in range(4):
        assert list(store.changes_after(0, start + known)) == changes[known:]
    folder.close(True, False)


def test_the_index_of_many_small_writes_stays_within_a_small_memory(config):
    folder = DataFolder(named(config, "A"), "")
    store = DurableStore(100_000, Opening(folder.files, 1, 0, (1,) * SLOTS, 0.0), 0)
    store.keep_only(dict.fromkeys(range(SLOTS), 1), set(range(SLOTS)))
    for number in range(1, 2000):
        slot, batch = number % SLOTS, Batch([b"%d" % number], [payload(number) + bytes(1000)])
        position = store.replicas[slot].position
        store.apply(Change(slot, position, position + 1, Write(1, batch)), 0)
        while store.keep_up() | store.must_catch_up:
            if commit := store.take_commit():
                folder.files.write(commit)
                store.on_synced()
        assert not store.is_full
    assert sum(len(entries_of(replica)) for replica in store.replicas.values()) == 1999
    folder.close(True, False)
