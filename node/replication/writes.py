"""What the writing operations would change in a segment."""

from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import encoded_value, version_of
from ..operations import Conflicts, Merge, Put, Swap
from ..storage.log import Removal, Write
from ..storage.segment import Segment


def plan_write(
    segment: Segment, generation: int, operation: Put | Swap, now: float
) -> Write | Removal | None:
    """None for a swap that finds another version."""
    if isinstance(operation, Put):
        return Write(generation, operation.batch.shifted(now), operation.files)
    current = segment.get(operation.key)
    version = 0 if current is None else version_of(current)
    if operation.version is None and current is None:
        return None
    if operation.version is not None and operation.version != version:
        return None
    if operation.payload is None:
        return Removal(generation, [operation.key])
    batch = Batch.lasting([operation.key], [operation.payload], operation.lifespan_s)
    return Write(generation, batch.shifted(now))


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
