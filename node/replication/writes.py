"""What the writing operations would change in a segment."""

from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import encoded_value, version_of
from ...transport.encoding.numbers import encoded_sum, with_value
from ..operations import Conflicts, Increment, Merge, Put, Swap
from ..storage.log import Removal, Write
from ..storage.segment import Segment


def plan_write(
    segment: Segment, generation: int, operation: Put | Swap | Increment, now: float
) -> tuple[Write | Removal | None, bytes]:
    """The edit, or None if the operation does not apply; and the value that it returns."""
    if type(operation) is Increment:
        return _plan_increment(segment, generation, operation, now)
    if isinstance(operation, Swap):
        return _plan_swap(segment, generation, operation, now), b""
    assert isinstance(operation, Put)
    return Write(generation, operation.batch.shifted(now), operation.files), b""


def _plan_swap(segment: Segment, generation: int, swap: Swap, now: float) -> Write | Removal | None:
    current, keys = segment.get(swap.key), [swap.key]
    version = 0 if current is None else version_of(current)
    if swap.version is None and current is None:
        return None
    if swap.version is not None and swap.version != version:
        return None
    if swap.payload is None:
        return Removal(generation, keys)
    if swap.keeps_lifespan:
        return Write(generation, Batch(keys, [swap.payload], segment.expiries_of(keys)))
    return Write(generation, Batch.lasting(keys, [swap.payload], swap.lifespan_s).shifted(now))


def _plan_increment(
    segment: Segment, generation: int, increment: Increment, now: float
) -> tuple[Write | None, bytes]:
    current, keys, added = segment.get(increment.key), [increment.key], increment.payload
    if current is None:
        batch = Batch.lasting(keys, [added], increment.lifespan_s).shifted(now)
        return Write(generation, batch), bytes(encoded_value(added))
    if (total := encoded_sum(current, added)) is None:
        return None, b""
    batch = Batch(keys, [with_value(added, total)], segment.expiries_of(keys))
    return Write(generation, batch), total


def plan_merge(
    segment: Segment, generation: int, merge: Merge, now: float
) -> tuple[Write, Conflicts]:
    absent, conflicts = [], []
    for index, key in enumerate(merge.batch.keys):
        current = segment.get(key)
        if current is None:
            absent.append(index)
        elif encoded_value(current) != encoded_value(merge.batch.payloads[index]):
            conflicts.append(index)
    write = Write(generation, merge.batch.take(absent).shifted(now), merge.files)
    return write, Conflicts(conflicts)
