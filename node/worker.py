"""The entry point of a worker process: MapReduce's worker, given a way to read caches."""

from collections.abc import Mapping

from .. import mapreduce
from ..mapreduce.spec import JobSpec
from ..mapreduce.worker.main import serve
from ..mapreduce.worker.node_link import NodeLink
from ..membership.catalog import no_such_cache
from ..membership.pins import Pin
from ..transport.errors import CacheChangedError
from ..transport.wire.frames import Message, expect
from .client.reading import CacheReader
from .codec import CODEC
from .messages import Describe, Description
from .operations import Operation, R, Request, gather


def _open_cache(node: NodeLink, job: JobSpec, name: str) -> CacheReader:
    """As it was when the job began, so that all of its tasks see the same."""
    caches, job_pin = expect(node.ask(Describe()), Description).caches, job.pins.of(name)
    if name not in caches and job_pin is None:
        raise no_such_cache(name, caches)
    if name not in caches or job_pin is None:
        how = "made" if job_pin is None else "removed"
        raise CacheChangedError(
            f"the cache {name!r} was {how}, or all nodes were restarted, after the job began"
        )
    segment_count = caches[name].layout.segment_count

    def perform(operations: Mapping[int, Operation[R]], pin: Pin | None) -> dict[int, R]:
        partial: list[Message] = []
        last = node.ask(Request.of(name, segment_count, operations, pin), partial.append)
        return gather([*partial, last], operations, pin)

    return CacheReader(name, segment_count, perform, job_pin)


if __name__ == "__main__":
    for public_name in mapreduce.__all__:  # now, and not among a job's own modules
        getattr(mapreduce, public_name)
    serve(CODEC, _open_cache)
