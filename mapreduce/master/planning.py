"""What a master settles before any task starts: what each input weighs, and the partitions."""

from collections import Counter
from typing import NamedTuple

from ...membership.view import CacheInfo, Member, View
from ...transport.encoding.keys import segment_of
from ..grid import SegmentSize
from ..spec import FromCache, FromFiles, JobSettings, JobSpec
from .stages import PartitionWork, SourceWork, StageWork

_SPLIT_OVERHEAD_BYTES = 10_000.0  # what fetching a split costs, however small it is
_MEMO_WEIGHT = 0.25  # of a byte, beside one that must be mapped
# A large job gets more partitions than workers: small ones sort faster, and seldom spill.
_INPUT_BYTES_PER_PARTITION = 4 << 20
_LARGE_JOB_FACTOR = 4
_FILE_SHARES_PER_WORKER = 2
# A stream's partitions: one for each worker if worthwhile, and more so that they seldom spill.
_LEAST_STREAM_BYTES, _USUAL_STREAM_BYTES, _MAX_STREAM_PARTITIONS = 64 << 10, 24 << 20, 256


class Survey(NamedTuple):
    weights: dict[int, float]  # the expected work of each segment or split that has any
    input_bytes: int


class Partitions(NamedTuple):
    table: list[int]  # from a key's hash to its partition
    homes: list[int]  # the node that should reduce each; zero for any


def segments_to_count(source: FromCache, segment_count: int) -> list[int]:
    if source.keys is None:
        return list(range(segment_count))
    return list(_keys_in_each(source.keys, segment_count))


def _keys_in_each(keys: list[bytes], segment_count: int) -> Counter[int]:
    return Counter(segment_of(key, segment_count) for key in keys)


def survey_cache(source: FromCache, segment_count: int, counts: dict[int, SegmentSize]) -> Survey:
    all_entries = sum(each.entries for each in counts.values())
    all_bytes = sum(each.bytes for each in counts.values())
    chosen = _keys_in_each(source.keys or [], segment_count)
    weights: dict[int, float] = {}
    for segment, (entries, size) in counts.items():
        if entries:
            # Work may go by the number of entries or by their size, so both weigh alike.
            weights[segment] = chosen[segment] or entries / all_entries + size / all_bytes
    return Survey(weights, all_bytes)


def survey_files(source: FromFiles) -> Survey:
    sizes = source.split_sizes
    memos = set(source.memos)
    weights = {
        index: size * (_MEMO_WEIGHT if index in memos else 1) + _SPLIT_OVERHEAD_BYTES
        for index, size in enumerate(sizes, source.first)
    }
    return Survey(weights, sum(sizes))


def works_of(job: JobSpec, surveys: dict[int, Survey], homes: list[int]) -> list[StageWork]:
    """`surveys` are by stage."""
    works: list[StageWork] = []
    for number, stage in enumerate(job.stages):
        inputs = [exchange.stages for exchange in stage.inputs]
        if stage.source is not None:
            works.append(SourceWork(surveys[number].weights, inputs))
        elif stage.phase == "reduce":
            has_input = any(survey.weights for survey in surveys.values())
            works.append(PartitionWork(homes * has_input, inputs, not job.settings.distribute))
        else:
            works.append(PartitionWork([0] if stage.is_single else homes, inputs))
    return works


def lay_out_stream(settings: JobSettings, view: View, input_bytes: int) -> Partitions:
    workers = sum(member.workers for member in view.members)
    waves = 1 + min(input_bytes // _USUAL_STREAM_BYTES, _MAX_STREAM_PARTITIONS) // (workers + 1)
    count = settings.partitions or min(workers * waves, 1 + input_bytes // _LEAST_STREAM_BYTES)
    return Partitions([], [0] * count)


def lay_out_partitions(
    settings: JobSettings, view: View, cache: CacheInfo | None, master: Member, input_bytes: int
) -> Partitions:
    worthwhile = 1 + input_bytes // _INPUT_BYTES_PER_PARTITION
    if not settings.distribute:
        count = settings.partitions or (1 if settings.ordered else min(master.workers, worthwhile))
        return Partitions(list(range(count)), [master.id] * count)
    if settings.partitions:
        return Partitions(list(range(settings.partitions)), [0] * settings.partitions)
    # A key is reduced by the node that would own it in the input cache.
    if cache is not None:
        homes = [view.primaries[slot] or master.id for slot in view.slots_of(cache)]
    else:
        homes = [m.id for m in view.members for _ in range(m.workers)] * _FILE_SHARES_PER_WORKER
    return _share_out(homes, view, worthwhile)


def _share_out(homes: list[int], view: View, worthwhile: int) -> Partitions:
    """Deal each node's places in the table out in turn, among its own partitions."""
    at_least = worthwhile // (_LARGE_JOB_FACTOR * len(set(homes)))
    numbers: dict[tuple[int, int], int] = {}  # by node, and which of its partitions
    dealt: Counter[int] = Counter()
    table = []
    for node in homes:
        own_partitions = max(min(view.by_id[node].workers, worthwhile), at_least)
        dealt[node] += 1
        partition = node, dealt[node] % own_partitions
        if partition not in numbers:
            numbers[partition] = len(numbers)
        table.append(numbers[partition])
    return Partitions(table, [node for node, _ in numbers])
