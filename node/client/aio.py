"""`cache.aio`: each operation of a cache, run in a thread so that an event loop goes on."""

import itertools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

from .blocking_cache import BlockingCache

P = ParamSpec("P")
T = TypeVar("T")

_ITEMS_PER_STEP = 64


def _awaitable(operation: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    async def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        import asyncio  # which is slow to import, and of no use to most callers

        return await asyncio.to_thread(operation, *arguments, **keywords)

    run.__doc__ = operation.__doc__
    return run


async def _stream(items: Iterator[T]) -> AsyncIterator[T]:
    while some := await _awaitable(list)(itertools.islice(items, _ITEMS_PER_STEP)):
        for item in some:
            yield item


class AsyncCache:
    def __init__(self, cache: BlockingCache) -> None:
        self._cache = cache
        self.get = _awaitable(cache.get)
        self.get_all = _awaitable(cache.get_all)
        self.contains = _awaitable(cache.__contains__)
        self.size = _awaitable(cache.__len__)
        self.put = _awaitable(cache.put)
        self.put_all = _awaitable(cache.put_all)
        self.put_if_absent = _awaitable(cache.put_if_absent)
        self.replace = _awaitable(cache.replace)
        self.remove = _awaitable(cache.remove)
        self.pop = _awaitable(cache.pop)
        self.setdefault = _awaitable(cache.setdefault)
        self.clear = _awaitable(cache.clear)

    def keys(self) -> AsyncIterator[Any]:
        return _stream(iter(self._cache))

    def values(self) -> AsyncIterator[Any]:
        return _stream(iter(self._cache.values()))

    def items(self) -> AsyncIterator[tuple[Any, Any]]:
        return _stream(iter(self._cache.items()))

    __aiter__ = keys
