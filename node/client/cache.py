"""`Cache`: a mapping whose entries live on the cluster."""

from .aio import AsyncCache
from .blocking_cache import BlockingCache


class Cache(BlockingCache):
    """Safe to share among threads. Each operation on one key is atomic."""

    @property
    def aio(self) -> AsyncCache:
        """The same operations, awaitable."""
        return AsyncCache(self)
