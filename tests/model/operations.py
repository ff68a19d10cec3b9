"""Each operation twice: on the grid, and on dicts.

A model takes the state, which it changes, and gives the result. The state has the caches `source`
and `target`, and the `output` on disk.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gridnode.mapreduce import MapReduceTask, Sum, current_task

from .caller import Failed

KEYS = 300
GROUPS = 40
MANY = 17_000  # more than one batch
REFUSED = Failed("CacheStateError")


@dataclass
class Given:
    folder: Path
    value: int  # new in each round, as are all the values in the state

    def entries(self, count, first=10 * KEYS):
        return {key: self.value + key for key in range(first, first + count)}


@dataclass
class Operation:
    perform: Callable
    model: Callable
    touches: tuple[str, ...]
    kind: str  # key, keys, read, job or command: decides what an error may leave behind
    target_keys: range = range(GROUPS, KEYS)  # at the start


def get(session, given):
    return session.call(session.source, "get", 1)


def model_get(state, given):
    return state["source"].get(1)


def put(session, given):
    session.call(session.source, "put", 1, given.value)


def model_put(state, given):
    state["source"][1] = given.value


def put_if_absent(session, given):
    return session.call(session.source, "put_if_absent", -1, given.value)


def model_put_if_absent(state, given):
    state["source"][-1] = given.value
    return True


def pop(session, given):
    return session.call(session.source, "pop", 1, None)


def model_pop(state, given):
    return state["source"].pop(1, None)


def increment(session, given):
    return session.call(session.source, "increment", 1, given.value)


def compute(session, given):
    return session.call(session.source, "compute", 1, lambda old: old + given.value, 0)


def model_add(state, given):
    state["source"][1] = state["source"].get(1, 0) + given.value
    return state["source"][1]


def mirror(session, given):
    """Up to a write of its own, which a watch of that key alone must tell of after all else."""
    with session.source.watch([1], initial=True) as watch:
        session.call(session.source, "put", 1, given.value)
        events = list(iter(lambda: watch.get(50), ("put", 1, given.value)))
    assert len(set(events)) == len(events), events


def clear(session, given):
    session.call(session.source, "clear")


def model_clear(state, given):
    state["source"].clear()


def put_all(session, given):
    session.call(session.source, "put_all", given.entries(MANY, first=0))


def model_put_all(state, given):
    state["source"].update(given.entries(MANY, first=0))


def get_all(session, given):
    # The keys that are there lie at both ends, and so in different requests.
    keys = [*range(0, KEYS, 2), *range(KEYS, MANY), *range(1, KEYS, 2)]
    return session.call(session.source, "get_all", keys)


def model_get_all(state, given):
    return {key: value for key, value in state["source"].items() if 0 <= key < MANY}


def size(session, given):
    return session.call(session.source, "size")


def model_size(state, given):
    return len(state["source"])


def items(session, given):
    return sorted(session.items(session.source))


def model_items(state, given):
    return sorted(state["source"].items())


def _sums(session, distribute=None):
    task = MapReduceTask(session.source, distribute).timeout(1000).reduced_with(Sum())
    return task.mapped_with(lambda key, value: [(key % 40, value)])


def _model_sums(state):
    sums = {}
    for key, value in state["source"].items():
        sums[key % GROUPS] = sums.get(key % GROUPS, 0) + value
    return sums


def execute(session, given):
    return _sums(session).execute()


def model_execute(state, given):
    return _model_sums(state)


def look_up(session, given):
    task = _sums(session, distribute=True).on_keys(range(KEYS - 12, KEYS))
    task.mapped_with(lambda key, _: [(key, current_task().get_cache("target").get(key, 0))])
    return task.execute()


def model_look_up(state, given):
    keys = [key for key in range(KEYS - 12, KEYS) if key in state["source"]]
    return {key: state["target"].get(key, 0) for key in keys}


def write_to(session, given):
    _sums(session).write_to(given.folder / "output", "jsonl")


def model_write_to(state, given):
    state["output"] = _model_sums(state)


def dump(session, given):
    session.command("dump", given.folder / "output")


def model_dump(state, given):
    if not state["source"] and state["target"]:
        return Failed("GridError")
    state["output"] = dict(state["source"])


def _model_fill(state, entries, replace=False, append=False, on_duplicate="error"):
    target = state["target"]
    if target and not (replace or append):
        return REFUSED
    if replace:
        target.clear()
    if on_duplicate == "error" and target.keys() & entries.keys():
        return REFUSED
    target.update(entries | target if on_duplicate == "first" else entries)


class StoreIn:
    def __init__(self, **options):
        self._options = options

    def perform(self, session, given):
        _sums(session).store_in(session.target, **self._options)

    def model(self, state, given):
        return _model_fill(state, _model_sums(state), **self._options)


class Load:
    def __init__(self, count, **options):
        self._count, self._options = count, options

    def _rows(self, given):
        return {k: {"id": k, "n": n} for k, n in given.entries(self._count, KEYS - 5).items()}

    def perform(self, session, given):
        path = given.folder / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in self._rows(given).values()))
        flags = [
            f"--{k}".replace("_", "-") + f"={v}" * (v is not True) for k, v in self._options.items()
        ]
        session.command("load", path, "--cache", "target", "--key", "id", *flags)

    def model(self, state, given):
        return _model_fill(state, self._rows(given), **self._options)


def _store_in(target_keys, **options):
    fill = StoreIn(**options)
    return Operation(fill.perform, fill.model, ("source", "target"), "job", target_keys)


def _load(count, target_keys, **options):
    fill = Load(count, **options)
    return Operation(fill.perform, fill.model, ("target",), "command", target_keys)


_SOURCE = ("source",)
OPERATIONS = {
    "get": Operation(get, model_get, _SOURCE, "key"),
    "put": Operation(put, model_put, _SOURCE, "key"),
    "put_if_absent": Operation(put_if_absent, model_put_if_absent, _SOURCE, "key"),
    "pop": Operation(pop, model_pop, _SOURCE, "key"),
    "increment": Operation(increment, model_add, _SOURCE, "key"),
    "compute": Operation(compute, model_add, _SOURCE, "key"),
    "watch": Operation(mirror, model_put, _SOURCE, "key"),
    "clear": Operation(clear, model_clear, _SOURCE, "key"),
    "put_all": Operation(put_all, model_put_all, _SOURCE, "keys"),
    "get_all": Operation(get_all, model_get_all, _SOURCE, "read"),
    "len": Operation(size, model_size, _SOURCE, "read"),
    "items": Operation(items, model_items, _SOURCE, "read"),
    "execute": Operation(execute, model_execute, _SOURCE, "job"),
    "lookups": Operation(look_up, model_look_up, ("source", "target"), "job"),
    "write_to": Operation(write_to, model_write_to, _SOURCE, "job"),
    "store_in": _store_in(range(0)),
    "store_in replace": _store_in(range(KEYS), replace=True),
    "store_in append": _store_in(range(GROUPS, KEYS), append=True),
    "store_in over keys": _store_in(range(GROUPS - 1, KEYS), append=True),
    "store_in last": _store_in(range(GROUPS // 2, KEYS), append=True, on_duplicate="last"),
    "load": _load(KEYS, range(0)),
    "load replace": _load(MANY, range(KEYS), replace=True),
    "load append": _load(KEYS, range(KEYS - 5), append=True),
    "load first": _load(KEYS, range(KEYS), append=True, on_duplicate="first"),
    "dump": Operation(dump, model_dump, _SOURCE, "command"),
}
