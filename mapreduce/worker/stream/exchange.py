"""A stream's batches, on their way from one stage to the next."""

import itertools

from ....transport.encoding.values import dump_value, load_value
from ...api.steps import NOTHING, Broadcast, ByHash, ByRange, Shape, Spread
from ...spec import TO_ALL
from ...tabular.packing import chunks_of, from_chunk
from ...tabular.row_batch import RowBatch
from ...tabular.sorting import Key, Sampler, in_order, pivots_of, place_of
from ..task import Task
from .pairing import shape_of
from .spool import Batches, by_hash, in_bulk

_SAMPLES = 256  # of each task


def input_batches(task: Task, index: int) -> Batches:
    for batch in map(from_chunk, task.input_chunks(index)):
        task.count("reduce_input_records", len(batch))
        yield batch


def told_shape(task: Task, index: int) -> Shape:
    shapes: list[Shape] = list(map(load_value, task.input_chunks(index)))
    if all(shape.is_unknown for shape in shapes):
        return NOTHING
    columns = dict.fromkeys(name for shape in shapes for name in shape.columns)
    return Shape(list(columns), all(shape.has_only_rows for shape in shapes))


def _send(task: Task, partition: int, batch: RowBatch) -> None:
    if len(batch):
        task.shuffle(partition, chunks_of(batch))


def send_on(task: Task, sink: ByHash | Broadcast | Spread | ByRange, batches: Batches) -> None:
    batches = in_bulk(task, batches)
    match sink:
        case ByHash():
            _send_by_hash(task, sink, batches)
        case Broadcast():
            for batch in batches:
                _send(task, TO_ALL, batch)
        case Spread():
            _spread(task, sink, batches)
        case ByRange():
            _send_by_range(task, sink, batches)


def counted(task: Task, batches: Batches) -> Batches:
    """Before any combining, whose result depends on how the tasks were cut."""
    for batch in batches:
        task.count("map_output_records", len(batch))
        yield batch


def _send_by_hash(task: Task, sink: ByHash, batches: Batches) -> None:
    count, shape = task.job.plan.partitions if sink.keys else 1, NOTHING
    for batch in batches:
        shape = shape_of(batch, shape) if sink.tells_shape else shape
        for partition, part in by_hash(batch, sink.keys, count) if count > 1 else [(0, batch)]:
            _send(task, partition, part)
    if sink.tells_shape:
        task.send(TO_ALL, dump_value(shape))


def _spread(task: Task, sink: Spread, batches: Batches) -> None:
    sampler = Sampler(sink.keys, _SAMPLES)
    for turn, batch in enumerate(batches, task.order.attempt):
        sampler.add(batch)
        _send(task, turn % task.job.plan.partitions, batch)
    for sample in in_bulk(task, sampler.samples):
        _send(task, TO_ALL, sample)


def _send_by_range(task: Task, sink: ByRange, batches: Batches) -> None:
    order, count = sink.order, task.job.plan.partitions

    def choose_pivots() -> list[Key]:
        return pivots_of(list(map(from_chunk, task.input_chunks(1))), order, count)

    for batch in batches:
        pivots = task.once_for_the_stage(1, choose_pivots) if count > 1 else []
        ordered = in_order(batch, order) if pivots else batch
        cuts = [0, *(place_of(ordered, order, key) for key in pivots), len(batch)]
        for partition, (start, stop) in enumerate(itertools.pairwise(cuts)):
            _send(task, partition, ordered.slice(start, stop))
