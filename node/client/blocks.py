"""Infinispan's temporary cache: here a window on the shuffle's blocks."""

from collections.abc import Iterator, Mapping

from ...mapreduce.messages.status import Activity, ListActivity
from ...transport.wire.frames import expect
from .connections import Connections

BlockName = tuple[str, int, int]  # a job, a map attempt, a partition


class BlockCache(Mapping[BlockName, int]):
    """Read-only. Each value is a block's size in bytes."""

    def __init__(self, gateway: Connections, name: str) -> None:
        self.name, self._gateway = name, gateway

    def __repr__(self) -> str:
        return f"<BlockCache {self.name!r}>"

    def _blocks(self) -> dict[BlockName, int]:
        blocks = expect(self._gateway.ask(ListActivity()), Activity).blocks
        return {(job, a, p): size for cache, job, a, p, size in blocks if cache == self.name}

    def __getitem__(self, key: BlockName) -> int:
        return self._blocks()[key]

    def __iter__(self) -> Iterator[BlockName]:
        return iter(self._blocks())

    def __len__(self) -> int:
        return len(self._blocks())

    def items(self):  # noqa: ANN201 (one look at the blocks, as they come and go)
        return self._blocks().items()

    def values(self):  # noqa: ANN201
        return self._blocks().values()
