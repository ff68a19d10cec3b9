"""The entry point of a worker process: MapReduce's worker, given a way to read caches."""

from typing import Any

from ..mapreduce.worker.main import NodeLink, serve
from ..membership.catalog import no_such_cache
from ..transport.frames import Message, expect
from .client.reading import CacheReader
from .codec import CODEC
from .data.messages import Operation, Request, Results
from .messages import Describe, Description


def _open_cache(node: NodeLink, name: str) -> CacheReader:
    caches = expect(node.ask(Describe()), Description).caches
    if name not in caches:
        raise no_such_cache(name, caches)
    segments = caches[name].layout.segments

    def perform(operations: dict[int, Operation]) -> dict[int, Any]:
        results: dict[int, Any] = {}

        def gather(message: Message) -> None:
            results.update(expect(message, Results).by_segment)

        gather(node.ask(Request(0, 0, name, segments, operations), gather))
        return results

    return CacheReader(name, segments, perform)


if __name__ == "__main__":
    serve(CODEC, _open_cache)
