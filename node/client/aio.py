"""`cache.aio`: the operations of a cache, for an event loop."""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from typing import Any, Self, TypeVar

from ...transport.encoding.entry import value_of
from ...transport.encoding.keys import encode_key, segment_of
from ...transport.encoding.numbers import Number
from ..operations import Events, Operation, Poll, R, Regrouped
from . import recipes
from .blocking_cache import BlockingCache, put_of
from .channel import channel_for_polls, channel_of
from .loop_pump import LoopPump
from .recipes import ABSENT, Lifespan, Recipe, timeout_seconds
from .watch import Watch, WatchEvent, begin_watch

T = TypeVar("T")

_ITEMS_PER_STEP = 64


class AsyncWatch:
    """It is watching once it is awaited or entered."""

    def __init__(self, begin: Callable[[], Awaitable[Watch]]) -> None:
        self._begin, self._is_closed = begin, False
        self._watch: Watch | None = None

    async def _begun(self) -> Watch:
        if self._watch is None:
            begun = await self._begin()
            self._watch = self._watch or begun  # another task may have been quicker
            if self._is_closed:
                self._watch.close()
        return self._watch

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._begun()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        await asyncio.sleep(0)  # for its polls to end, as the loop may be about to stop

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WatchEvent:
        return await anext(await self._begun())

    async def get(self, timeout: Lifespan = None) -> WatchEvent:  # noqa: ASYNC109 (as in Watch)
        watch = await self._begun()
        async with asyncio.timeout(timeout_seconds(timeout)):
            return await anext(watch, None) or watch.get(0)  # which raises that it is closed

    def close(self) -> None:
        self._is_closed = True
        if self._watch is not None:
            self._watch.close()


class AsyncCache:
    """Each method does what that of a `Cache` does."""

    def __init__(self, cache: BlockingCache, segment_count: int) -> None:
        self._cache, self._segment_count = cache, segment_count

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await channel_of(self._cache.gateway).in_thread(work, *arguments)

    async def _do(self, encoded: bytes, operation: Operation[R]) -> R:
        channel, count = channel_of(self._cache.gateway), self._segment_count
        return await channel.perform(self._cache.name, count, segment_of(encoded, count), operation)

    async def _follow(self, encoded: bytes, recipe: Recipe[T]) -> T:
        result = None
        while True:
            try:
                step = recipe.send(result)
            except StopIteration as end:
                return end.value
            if isinstance(step, Operation):
                result = await self._do(encoded, step)
            else:
                result = await asyncio.sleep(step)

    # One key

    async def get(self, key: Any, default: Any = None) -> Any:
        encoded = encode_key(key)
        payload = await self._follow(encoded, recipes.read(encoded))
        return default if payload is None else value_of(payload)

    async def contains(self, key: Any) -> bool:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.read(encoded)) is not None

    async def put(self, key: Any, value: Any, lifespan: Lifespan = None) -> None:
        encoded = encode_key(key)
        await self._do(encoded, put_of(encoded, key, value, lifespan))

    async def put_if_absent(self, key: Any, value: Any, lifespan: Lifespan = None) -> bool:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.put_if_absent(encoded, key, value, lifespan))

    async def replace(self, key: Any, old: Any, new: Any, lifespan: Lifespan = None) -> bool:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.replace(encoded, key, old, new, lifespan))

    async def remove(self, key: Any, value: Any = ABSENT) -> bool:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.remove(encoded, value))

    async def pop(self, key: Any, default: Any = ABSENT) -> Any:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.pop(encoded, key, default))

    async def setdefault(self, key: Any, default: Any = None) -> Any:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.setdefault(encoded, key, default))

    async def increment(self, key: Any, by: Number = 1, lifespan: Lifespan = None) -> Number:
        encoded = encode_key(key)
        return await self._follow(encoded, recipes.increment(encoded, key, by, lifespan))

    async def compute(self, key: Any, function: Callable[[Any], T], default: Any = None) -> T:
        """The function is a plain one, and runs on the loop."""
        encoded = encode_key(key)
        # In turns, or each of one loop's would spoil the tries of all the others.
        async with channel_of(self._cache.gateway).lock_for(self._cache.name, encoded):
            return await self._follow(encoded, recipes.compute(encoded, key, function, default))

    # Many keys

    async def get_all(self, keys: Iterable[Any]) -> dict[Any, Any]:
        return await self._in_thread(self._cache.get_all, keys)

    async def put_all(self, entries: Any, lifespan: Lifespan = None) -> None:
        await self._in_thread(self._cache.put_all, entries, lifespan)

    async def size(self) -> int:
        return await self._in_thread(len, self._cache)

    async def clear(self) -> None:
        await self._in_thread(self._cache.clear)

    def watch(self, keys: Iterable[Any] | None = None, initial: bool = False) -> AsyncWatch:
        def begin() -> Awaitable[Watch]:
            cache = self._cache.gateway, self._cache.name, self._segment_count
            make_pump = functools.partial(LoopPump, asyncio.get_running_loop(), self._poll)
            return self._in_thread(begin_watch, *cache, keys, initial, make_pump)

        return AsyncWatch(begin)

    async def _poll(self, poll: Poll) -> Events | Regrouped:
        channel = channel_for_polls(self._cache.gateway)
        return await channel.perform(self._cache.name, self._segment_count, poll.segments[0], poll)

    async def _stream(self, items: Iterator[T]) -> AsyncIterator[T]:
        while some := await self._in_thread(list, itertools.islice(items, _ITEMS_PER_STEP)):
            for item in some:
                yield item

    def keys(self) -> AsyncIterator[Any]:
        return self._stream(iter(self._cache))

    def values(self) -> AsyncIterator[Any]:
        return self._stream(iter(self._cache.values()))

    def items(self) -> AsyncIterator[tuple[Any, Any]]:
        return self._stream(iter(self._cache.items()))

    __aiter__ = keys
