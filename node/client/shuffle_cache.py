"""Infinispan's temporary cache: here a window on the shuffle."""

from collections.abc import Iterator, Mapping

from ...mapreduce.messages.status import Activity, ListActivity
from ...transport.wire.frames import expect
from .connections import Connections

PartName = tuple[str, int, int]  # a job, a map attempt, a partition


class ShuffleCache(Mapping[PartName, int]):
    """Read-only. Each value is the size in bytes of one partition of a map output."""

    def __init__(self, gateway: Connections, name: str) -> None:
        self.name, self._gateway = name, gateway

    def __repr__(self) -> str:
        return f"<ShuffleCache {self.name!r}>"

    def _sizes(self) -> dict[PartName, int]:
        parts = expect(self._gateway.ask(ListActivity()), Activity).shuffle
        return {(p.job, p.attempt, p.partition): p.size for p in parts if p.cache == self.name}

    def __getitem__(self, key: PartName) -> int:
        return self._sizes()[key]

    def __iter__(self) -> Iterator[PartName]:
        return iter(self._sizes())

    def __len__(self) -> int:
        return len(self._sizes())

    def items(self):  # noqa: ANN201 (one look at the outputs, as they come and go)
        return self._sizes().items()

    def values(self):  # noqa: ANN201
        return self._sizes().values()
