"""The choice of a join: a small side goes whole to each node, and else both go by their keys."""

import functools
from collections.abc import Iterable

from ...api.steps import Broadcast, ByHash, Join, Shape
from ...spec import Exchange
from .draft import Branch, Draft, Flow
from .nodes import Joined
from .values import named_columns

# A guess that is too low costs time, and no more: a worker spills what does not fit.
BROADCAST_BYTES = 32 << 20

Shapes = tuple[Shape | None, Shape | None]  # left and right, if they are known


def joined(
    draft: Draft,
    node: Joined,
    keys: list[str],
    sides: tuple[Flow, Flow],
    shapes: Shapes,
    wanted: Iterable[str],
) -> Flow:
    left, right = sides
    named = tuple(
        dict.fromkeys([*named_columns(node.left_keys + node.right_keys), *sorted(wanted)])
    )
    step = functools.partial(Join, node.label, keys, node.how, node.shared, node.suffix)
    size = left.size if node.how in ("semi", "anti") else left.size + right.size
    # Unmatched rows need the columns of the other side.
    are_needed = node.how == "outer", node.how in ("left", "outer")
    sends_left = node.how == "inner" and left.size < right.size
    small, large = (left, right) if sends_left else (right, left)
    if node.how != "outer" and small.size <= BROADCAST_BYTES:
        exchange = Exchange(draft.close(small, Broadcast(), node.label), is_broadcast=True)
        for branch in large.branches:
            index = len(branch.inputs)
            shape = (shapes[1] or index) if are_needed[1] else None
            branch.inputs.append(exchange)
            branch.code.steps.append(step(index, sends_left, (None, shape), named))
        return Flow(large.branches, size)
    inputs, told, found = list[Exchange](), list[Exchange](), list[Shape | int | None]()
    for flow, is_needed, shape in zip(sides, are_needed, shapes, strict=True):
        must_tell = is_needed and shape is None
        inputs.append(Exchange(draft.close(flow, ByHash(keys, must_tell), node.label)))
        found.append((shape or len(sides) + len(told)) if is_needed else None)
        if must_tell:
            told.append(Exchange(inputs[-1].stages, is_broadcast=True))
    flow = Flow([Branch("join", inputs=inputs + told)], size)
    flow.add(step(1, False, (found[0], found[1]), named))
    return flow
