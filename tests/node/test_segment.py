"""A segment, with blocks and upkeep at any moment, holds just what a dict would."""

import gc
import tracemalloc
from random import Random

import pytest

from gridnode.node.storage import blocks, segment
from gridnode.node.storage.segment import Segment
from gridnode.transport.encoding import block, bulk, gathered_columns, gathering
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.entry import version_of, with_version
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.encoding.pages import pages_of, without_values
from gridnode.transport.errors import DamagedDataError


def as_dict(batch):
    batch = batch.unpacked()
    entries = dict(zip(batch.keys, batch.payloads, strict=True))
    assert len(entries) == len(batch)
    return entries


def in_blocks(keys, contents, version):
    """Some of the keys come before as well, with other contents."""
    gathered = gathering.Gathering()
    gathered.add(keys[::3], [b"\x02 replaced"] * len(keys[::3]))
    gathered.add(keys, contents)
    return gathered.take(version, 1)[0]


def keep_up(held):
    while held.keep_up():
        pass


class Trial:
    def __init__(self, seed):
        self.random, self.held, self.model = Random(seed), Segment(), {}
        self.version = 0
        self.keys = [encode_key(number) for number in range(self.random.choice([10, 300]))]

    def some_keys(self):
        return self.random.sample(self.keys, self.random.randint(1, min(60, len(self.keys))))

    def batch(self):
        keys, self.version = self.some_keys(), self.version + 1
        contents = [b"\x01" + self.random.randbytes(self.random.randrange(70)) for _ in keys]
        entries = {k: with_version(c, self.version) for k, c in zip(keys, contents, strict=True)}
        if self.random.random() < 0.5:
            return in_blocks(keys, contents, self.version), entries
        return Batch.lasting(keys, list(entries.values()), self.random.choice([None, 9])), entries

    def put(self):
        batch, entries = self.batch()
        self.held.put(batch)
        self.model |= entries

    def remove(self):
        keys = self.some_keys()[: self.random.choice([1, 60])]
        self.held.remove(keys)
        self.model = {key: payload for key, payload in self.model.items() if key not in keys}

    def take_in(self):
        other, entries, overwrites = Segment(), {}, self.random.random() < 0.5
        for batch, some in (self.batch(), self.batch()):
            other.put(batch)
            entries |= some
        assert self.held.common_keys(other) == entries.keys() & self.model.keys()
        self.held.take_in(other, overwrites)
        self.model = self.model | entries if overwrites else entries | self.model

    def step(self):
        for _ in range(self.random.choice([1, 3, 30])):
            self.held.keep_up()

    def transfer(self):
        copy = Segment()
        for part in self.held.read().split(500):
            copy.put(part)
        self.held = copy

    def check(self):
        held, model = self.held, self.model
        assert as_dict(held.read()) == model and held.count() == len(model) <= held.most_entries
        assert all(held.get(key) == model.get(key) for key in self.some_keys())
        pages = [page for page, _ in pages_of(held.read(), self.random.choice([300, 5000]))]
        assert sorted(item for page in pages for item in as_dict(page).items()) == sorted(
            model.items()
        )
        assert as_dict(without_values(held.read())).keys() == model.keys()

    def check_hidden(self):
        keep_up(self.held)
        keep_up(self.held)
        hidden = [max(self.version, 1), self.version // 2 + 1]
        shown = {key: p for key, p in self.model.items() if version_of(p) not in hidden}
        assert as_dict(self.held.read(hidden)) == shown and self.held.count(hidden) == len(shown)


@pytest.mark.parametrize("seed", range(16))
def test_it_holds_what_a_dict_would(seed, monkeypatch):
    monkeypatch.setattr(gathering, "ROWS_WORTH_COLUMNS", 20)
    monkeypatch.setattr(segment, "_LEAST_TO_PACK", 4)
    monkeypatch.setattr(block, "MAX_ROWS", 16)
    monkeypatch.setattr(block, "MAX_ENTRY_BYTES", 70)
    if seed % 2:  # hashes that often collide
        digest = block.xxh3_64_intdigest

        def weak(data):
            return digest(data) & 0xF800_0000_FFFF_FFFF if len(data) < 4 else digest(data)

        monkeypatch.setattr(block, "xxh3_64_intdigest", weak)
        monkeypatch.setattr(gathered_columns, "xxh3_64_intdigest", weak)
    trial = Trial(seed)
    steps = [trial.put, trial.remove, trial.take_in, trial.step, trial.transfer, trial.check_hidden]
    for step in trial.random.choices(steps, [6, 3, 1, 8, 0.3, 0.3], k=120):
        step()
        trial.check()
    trial.held.remove(trial.keys)
    keep_up(trial.held)
    keep_up(trial.held)
    assert trial.held.size == 0 and not trial.held.wants_upkeep()


def _entries(numbers):
    return [encode_key(f"key{number}") for number in numbers], [bytes(100) + b"!" for _ in numbers]


def _in_bulk(held):
    for start in range(0, 40_000, 2500):
        held.put(in_blocks(*_entries(range(start, start + 2500)), 1 + start))


def _with_lifespans(held, at_once):
    for start in range(0, 40_000, at_once):
        keys, contents = _entries(range(start, start + at_once))
        held.put(Batch.lasting(keys, [with_version(c, 1) for c in contents], 0.5 + start))


def _overwritten(held):
    random = Random(1)
    _in_bulk(held)
    for version in range(1, 100):
        keys, contents = _entries(random.sample(range(40_000), 500))
        held.put(Batch(keys, [with_version(content, version) for content in contents]))
        held.remove(_entries(random.sample(range(40_000), 100))[0])
        keep_up(held)


@pytest.mark.parametrize(
    "fill",
    [
        _in_bulk,
        _overwritten,
        lambda held: _with_lifespans(held, 1),
        lambda held: _with_lifespans(held, 100),
    ],
)
def test_its_size_is_true_within_a_quarter(fill):
    held = Segment()
    tracemalloc.start()
    try:
        fill(held)
        gc.collect()
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.8 < taken / held.size < 1.25


def test_reads_that_search_many_blocks_have_them_compacted(monkeypatch):
    held, (keys, _) = Segment(), _entries(range(40_000))
    _in_bulk(held)
    keep_up(held)
    loaded = held.read().blocks
    assert len(loaded) == 16 and not held.wants_upkeep()
    assert all(map(held.get, keys[:5000])) and held.wants_upkeep()
    keep_up(held)
    searches, bisect_left = [], blocks.bisect_left
    monkeypatch.setattr(blocks, "bisect_left", lambda *a: searches.append(a) or bisect_left(*a))
    assert all(map(held.get, keys)) and len(searches) == len(keys)


def test_a_flipped_bit_is_never_decoded_or_passed_on_under_a_new_checksum():
    (whole,) = in_blocks(*_entries(range(2500)), 1).blocks
    for place in Random(1).sample(range(len(whole.data)), 20):
        data = bytearray(whole.data)
        data[place] ^= 4
        damaged = Batch(blocks=(block.Block(bytes(data)),))
        for use in (bulk.decoded, lambda batch: pages_of(batch, 9999), without_values):
            with pytest.raises(DamagedDataError):
                list(use(damaged))
