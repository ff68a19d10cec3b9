"""`cache.watch()`: a cache's changes, as they are committed."""

import contextlib
import functools
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, NamedTuple, Self

from ...mapreduce.api.functions import several_keys
from ...membership.catalog import KeepHistory
from ...transport.encoding.entry import keys_of, value_of
from ...transport.encoding.keys import encode_keys, keys_by_segment
from ...transport.errors import UnsupportedValueError, WatchError
from ..operations import ReadFeed
from ..storage.feed import Kind
from .connections import Connections
from .follower import Change, Follower
from .pump import Pump
from .reading import Perform
from .recipes import Lifespan, timeout_seconds

_EVENTS_PER_TURN = 256  # of an event loop


class WatchEvent(NamedTuple):
    kind: Kind
    key: Any = None  # a clear has none
    value: Any = None  # of a put


def _event(change: Change) -> WatchEvent:
    kind, key, payload = change
    if kind == "clear":
        return WatchEvent(kind)
    (given,) = keys_of([key], [payload])
    try:
        return WatchEvent(kind, given, value_of(payload))
    except UnsupportedValueError as error:  # the watch goes on with the next
        raise UnsupportedValueError(f"the put of {given!r:.80}: {error}") from error


def _closed() -> WatchError:
    return WatchError("this watch is closed")


class Watch:
    """Iterate over it, or `get` its events. Iteration ends when it is closed."""

    def __init__(self, pump: Pump) -> None:
        self._pump, self._taken = pump, 0
        weakref.finalize(self, pump.close)

    def get(self, timeout: Lifespan = None) -> WatchEvent:
        if (change := self._pump.take(timeout_seconds(timeout))) is not None:
            return _event(change)
        raise _closed() if self._pump.is_closed else TimeoutError(f"no event in {timeout} s")

    def close(self) -> None:
        """From any thread."""
        self._pump.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> WatchEvent:
        if (change := self._pump.take(None)) is None:
            raise StopIteration
        return _event(change)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> AsyncIterator[WatchEvent]:
        return self

    async def __anext__(self) -> WatchEvent:
        import asyncio  # which is slow to import, and of no use to most callers

        loop, news = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(news.set)

        self._taken += 1
        if not self._taken % _EVENTS_PER_TURN:
            await asyncio.sleep(0)
        while (change := self._pump.take(0, wake)) is None:
            if self._pump.is_closed:
                raise StopAsyncIteration
            try:
                await news.wait()
            finally:
                self._pump.forget(wake)
            news.clear()
        return _event(change)


def begin_watch(
    gateway: Connections,
    cache: str,
    segment_count: int,
    keys: Iterable[Any] | None,
    initial: bool,
    make_pump: Callable[[Follower, Perform], Pump] = Pump,
) -> Watch:
    perform = functools.partial(gateway.perform, cache, segment_count)
    by_segment, segments = None, range(segment_count)
    if keys is not None:
        encoded = list(dict.fromkeys(encode_keys(list(several_keys(keys, "watch")))))
        by_segment = segments = keys_by_segment(encoded, segment_count) or {0: []}
    if cache not in (caches := gateway.describe().caches):
        gateway.reopen(cache)
    if cache not in caches or caches[cache].watched is None:
        gateway.command(KeepHistory(cache))
    states = perform(dict.fromkeys(segments, ReadFeed()), None)
    pump = make_pump(Follower(states, by_segment, initial), perform)
    pump.start()
    return Watch(pump)
