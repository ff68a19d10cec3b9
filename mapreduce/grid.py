"""All that MapReduce sees of the grid. `gridnode.node` fulfils it, in a node and in a caller."""

from collections.abc import Collection, Sized
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

from ..membership.catalog import CacheAction
from ..membership.pins import Pin
from ..membership.view import CacheInfo, Member, View
from ..transport.encoding.batch import Batch
from ..transport.wire.blocking import BlockingLink
from ..transport.wire.frames import Message
from .fills import Fill, FillSpec, Staging


class SegmentSize(NamedTuple):
    entries: int
    bytes: int


class Grid(Protocol):
    me: Member
    patience_s: float  # how long one operation may take

    def view(self) -> View | None:
        """None while this node rejoins. Raises if it is cut off."""
        ...

    async def wait_for_view(self, at_least: int = 0) -> View: ...

    def check_segments(self, view: View, cache: str, segments: Collection[int]) -> None:
        """Raise if any is lost or unavailable."""
        ...

    def local_entries(
        self,
        cache: CacheInfo,
        segment: int,
        hidden: Collection[int],
        keys: list[bytes] | None = None,
    ) -> Batch | None:
        """As they are now: all, or those with these keys, but none with a hidden version.

        None unless this node is a holder of the segment.
        """
        ...

    async def count(
        self, cache: str, segments: Collection[int], pin: Pin | None, is_exact: bool
    ) -> dict[int, SegmentSize]:
        """As of now. If it need not be exact, it may be too high."""
        ...

    async def write(self, staging: Staging, by_segment: dict[int, Batch]) -> None: ...

    def fill(self, spec: FillSpec) -> AbstractAsyncContextManager[Fill]:
        """Unless it is committed before the context ends, it changes nothing."""
        ...

    async def command(self, action: CacheAction) -> None: ...

    async def request(self, node: int, message: Message) -> Message:
        """Raises `LinkError` if the node cannot be reached. It may be this one."""
        ...


class Gateway(Protocol):
    lineage: int  # of the data that it last saw

    @property
    def identity(self) -> object:
        """Equal for two gateways to one cluster."""
        ...

    @property
    def is_private(self) -> bool:
        """Whether its nodes are this process's own."""
        ...

    def connection(self) -> AbstractContextManager[BlockingLink]:
        """A link to some node, closed on an exception. After a `LinkError`, to another."""
        ...

    def ask(self, message: Message) -> Message:
        """For questions that do no harm if asked twice."""
        ...

    def turn_to_majority(self) -> bool:
        """Leave a node that is cut off for one that is not, if any node will do."""
        ...

    def reopen(self, cache: str) -> bool:
        """Make a cache again that went with a restart. False if it was removed instead."""
        ...

    def member_workers(self) -> dict[str, int]: ...

    def bytes_in(self, cache: str) -> int:
        """It may be too high."""
        ...

    def hold_cache(self, name: str) -> Sized:
        """Make a cache that goes when it is released, or when this process or its manager ends."""
        ...

    def release_cache(self, name: str) -> None: ...


@runtime_checkable
class GridCache(Protocol):
    name: str

    @property
    def gateway(self) -> Gateway: ...
