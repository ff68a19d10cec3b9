"""`Cache`: a mapping whose entries live on the cluster."""

from typing import TYPE_CHECKING

from .blocking_cache import BlockingCache

if TYPE_CHECKING:
    from ...mapreduce import Stream
    from .aio import AsyncCache


class Cache(BlockingCache):
    """Safe to share among threads. Each operation on one key is atomic."""

    @property
    def aio(self) -> "AsyncCache":
        """The same operations, awaitable."""
        from .aio import AsyncCache  # as asyncio is slow to import

        return AsyncCache(self, self._segment_count)

    def stream(self) -> "Stream":
        """Of `(key, value)` pairs."""
        from ...mapreduce.client.stream.stream import stream_of_cache

        return stream_of_cache(self)
