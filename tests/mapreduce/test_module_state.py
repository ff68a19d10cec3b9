"""Whatever the caller does to a module's variables, a fresh import is made to look the same."""

import random
import sys
from types import ModuleType

import pytest

from gridnode.mapreduce.client.packaging.module_values import module_state
from gridnode.mapreduce.shipping.inheritance import Bundle, Module
from gridnode.mapreduce.worker.importer.module_values import ModuleValues

BOX = """
import collections, threading
class Box:
    def __init__(self, item):
        self.item, self.lock = item, threading.Lock()
"""
SHAPES = (
    "[{}, {}]",
    "({}, {})",
    "{{'x': {}, 'y': {}}}",
    "Box({})",
    "collections.OrderedDict(y={})",
    "[]",
)
NAMES = [f"v{number}" for number in range(6)]


def expression(rng, names, depth=0):
    if depth == 3 or rng.random() < 0.35:
        return rng.choice(["1", "1.0", "True", "'a'", "None", "{'a', 'b'}", *names, *names])
    return rng.choice(SHAPES).format(*(expression(rng, names, depth + 1) for _ in range(2)))


def children(value):
    if isinstance(value, dict):
        return list(value.values())
    return [value.item] if hasattr(value, "item") else list(value) if is_sequence(value) else []


def is_sequence(value):
    return isinstance(value, list | tuple)


def change(rng, variables):
    name, new = rng.choice(NAMES), eval(expression(rng, NAMES), variables)
    target = variables[name]
    while children(target) and rng.random() < 0.5:
        target = rng.choice(children(target))
    if rng.random() < 0.4:
        variables[name] = new
    elif isinstance(target, dict):
        target[rng.choice("xyz")] = new
    elif isinstance(target, list):
        target.insert(rng.randrange(3), new)
    elif isinstance(target, set):
        target.add("c")
    elif hasattr(target, "item"):
        target.item = new


def outline(value, boxes, depth=0):
    """With each box's number, which shows which of them are the same."""
    if hasattr(value, "item"):
        if id(value) in boxes:
            return boxes[id(value)]
        boxes[id(value)] = f"box {len(boxes)}"
    if depth == 8:  # a list may have come to hold itself
        return "..."
    own = list(value) if isinstance(value, dict) else sorted(value) if type(value) is set else None
    inner = [outline(child, boxes, depth + 1) for child in children(value)]
    return type(value).__name__, own, inner or (own is None and repr(value))


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_a_fresh_import_ends_up_like_the_callers(first_seed, monkeypatch):
    def imported(source):
        monkeypatch.setitem(sys.modules, "shelf", module := ModuleType("shelf"))
        module.__spec__ = object()
        exec(source, vars(module))
        return module

    for seed in range(first_seed, first_seed + 1000):
        rng = random.Random(seed)
        source = BOX + "\n".join(f"{n} = {expression(rng, NAMES[:i])}" for i, n in enumerate(NAMES))
        callers = imported(source)
        callers.__file__ = ""
        for _ in range(rng.randrange(5)):
            change(rng, vars(callers))
        state = module_state(Bundle({"shelf": Module(b"/shelf.py", source.encode(), False, [])}))
        ModuleValues(state, lambda path: path).apply(fresh := imported(source), [])
        got, expected = (outline([vars(m)[n] for n in NAMES], {}) for m in (fresh, callers))
        assert got == expected, seed
