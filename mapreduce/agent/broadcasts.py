"""A node's copies of what other nodes' tasks have broadcast, so that each travels to it once."""

import asyncio

from msgspec.structs import replace

from ..messages.tasks import FetchChunks
from ..messages.worker import Chunks
from ..spec import TO_ALL
from .feeds import Fetch
from .shuffle import ShuffleSpace, ShuffleStore


class Broadcasts:
    """For one job. What lies in the files of a node of this host is read there, and not copied."""

    def __init__(self, space: ShuffleSpace, fetch: Fetch) -> None:
        self._copies, self._fetch = ShuffleStore(space), fetch
        self._copying: dict[int, asyncio.Task[bool]] = {}  # by attempt

    async def fetch(self, node: int, request: FetchChunks) -> Chunks | None:
        attempt = request.attempt
        if attempt not in self._copying:
            self._copying[attempt] = asyncio.create_task(self._copy(node, request))
        if not await asyncio.shield(self._copying[attempt]):
            return await self._fetch(node, request)
        return await self._copies.read(attempt, TO_ALL, request.start)

    async def _copy(self, node: int, request: FetchChunks) -> bool:
        """False if it has made none."""
        start = 0
        self._copies.begin(request.attempt)
        while fetched := await self._fetch(node, replace(request, start=start)):
            chunks = [(TO_ALL, each) for each in fetched.chunks if isinstance(each, bytes)]
            if len(chunks) < len(fetched.chunks):
                break
            await self._copies.add(request.attempt, chunks)
            if fetched.is_last:
                return True
            start += len(chunks)
        self._copies.drop(request.attempt)
        return False

    def drop_all(self) -> None:
        while self._copying:
            self._copying.popitem()[1].cancel()
        self._copies.drop_all()
