"""How many reduce partitions a job has, which keys go to each, and where each is reduced."""

from ...membership.view import CacheInfo, Member, View
from ..spec import JobSpec

# A large job gets more partitions than workers: small ones sort faster, and seldom spill.
_INPUT_BYTES_PER_PARTITION = 4 << 20
_LARGE_JOB_FACTOR = 4
_FILE_SHARES_PER_WORKER = 2


def lay_out_partitions(
    job: JobSpec, view: View, cache: CacheInfo | None, master: Member, input_bytes: int
) -> tuple[list[int], list[int]]:
    """A table from a key's hash to its partition, and each partition's node (zero: any)."""
    worthwhile = 1 + input_bytes // _INPUT_BYTES_PER_PARTITION
    if not job.settings.distribute:
        count = job.settings.partitions or (
            1 if job.settings.ordered else min(master.workers, worthwhile)
        )
        return list(range(count)), [master.id] * count
    if job.settings.partitions:
        return list(range(job.settings.partitions)), [0] * job.settings.partitions
    # A key is reduced by the node that would own it in the input cache.
    if cache is not None:
        owners = [view.primaries[slot] or master.id for slot in view.slots_of(cache)]
    else:
        owners = [m.id for m in view.members for _ in range(m.workers)] * _FILE_SHARES_PER_WORKER
    partitions: dict[tuple[int, int], int] = {}
    seen = dict.fromkeys(owners, 0)
    table, at_least = [], worthwhile // (_LARGE_JOB_FACTOR * len(seen))
    for node in owners:
        seen[node] += 1
        share = seen[node] % max(min(view.by_id[node].workers, worthwhile), at_least)
        table.append(partitions.setdefault((node, share), len(partitions)))
    return table, [node for node, _ in partitions]
