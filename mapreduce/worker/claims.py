"""Finds a user's partitioner that sends one key to two partitions, as with `hash()`.

Each mapper tells where it sent each key, to a reducer that the key alone decides.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ...transport.encoding.keys import encode_keys, segments_of
from ...transport.errors import JobError
from .chunks import Chunker, load_chunk
from .external_sort import Grouping
from .task import Task

_MARK = b"C"  # no pickle begins so
_CHUNK_BYTES = 256 << 10


def send_claims(task: Task, keys: Sequence[Any], partitions: Sequence[int]) -> None:
    judges = segments_of(encode_keys(keys), task.job.plan.partitions)
    claims: dict[int, tuple[list[Any], list[int]]] = {}
    for judge, key, partition in zip(judges, keys, partitions, strict=True):
        some_keys, some_partitions = claims.setdefault(judge, ([], []))
        some_keys.append(key)
        some_partitions.append(partition)
    chunker = Chunker(_CHUNK_BYTES)
    for judge, (some_keys, some_partitions) in claims.items():
        chunks = chunker.cut(some_keys, None, some_partitions)
        task.shuffle(judge, (_MARK + chunk for chunk in chunks))


def without_claims(task: Task, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Raises at the end if the claims disagree."""
    claims = Grouping(task)
    try:
        for chunk in chunks:
            if chunk.startswith(_MARK):
                claims.add(load_chunk(chunk[len(_MARK) :]), len(chunk))
            else:
                yield chunk
        groups = claims.streamed() if claims.has_spilled else claims.groups.items()
        for key, partitions in groups:
            distinct = sorted(set(partitions))
            if len(distinct) > 1:
                task.component, task.key = "partitioner", key
                raise JobError(
                    f"it sent one key to two partitions, {distinct[0]} and {distinct[1]}; "
                    "does it use hash(), which differs between processes?"
                )
    finally:
        claims.close_runs()
