"""The operations of a `Cache`, each of which blocks until the cluster has answered."""

import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

from ...membership.catalog import Clear
from ...membership.pins import Pin
from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import make_payload
from ...transport.encoding.keys import encode_key
from ...transport.encoding.numbers import Number
from ..operations import Put
from . import recipes
from .connections import Connections
from .reading import CacheReader
from .recipes import ABSENT, Lifespan, seconds
from .writing import BulkWriter

if TYPE_CHECKING:
    from .watch import Watch

T = TypeVar("T")


def put_of(encoded: bytes, key: Any, value: Any, lifespan: Lifespan) -> Put:
    return Put(Batch.lasting([encoded], [make_payload(key, value)], seconds(lifespan)))


def _pairs(entries: Any) -> Iterable[tuple[Any, Any]]:
    """What a dict would take from them."""
    if hasattr(entries, "keys") and not isinstance(entries, Mapping):
        return ((key, entries[key]) for key in entries.keys())  # noqa: SIM118 (it may have no more)
    return entries.items() if hasattr(entries, "items") else entries


class BlockingCache(CacheReader, MutableMapping[Any, Any]):
    def __init__(self, gateway: Connections, name: str, segment_count: int) -> None:
        super().__init__(
            name, segment_count, functools.partial(gateway.perform, name, segment_count)
        )
        self.gateway = gateway

    def put(self, key: Any, value: Any, lifespan: Lifespan = None) -> None:
        """With a lifespan, in seconds, the entry removes itself."""
        encoded = encode_key(key)
        self._do(encoded, put_of(encoded, key, value, lifespan))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.put(key, value)

    def put_all(self, entries: Any, lifespan: Lifespan = None) -> None:
        """From a mapping or from pairs, in batches. An error leaves some of them stored."""
        writer = BulkWriter(self._perform, self._segment_count, Pin())
        if type(entries) is dict:
            writer.put_dict(entries, seconds(lifespan))
        else:
            writer.put_all(_pairs(entries), seconds(lifespan))

    def update(self, other: Any = (), /, **more: Any) -> None:
        self.put_all(other)
        self.put_all(more)

    def put_if_absent(self, key: Any, value: Any, lifespan: Lifespan = None) -> bool:
        encoded = encode_key(key)
        return self._follow(encoded, recipes.put_if_absent(encoded, key, value, lifespan))

    def replace(self, key: Any, old: Any, new: Any, lifespan: Lifespan = None) -> bool:
        """Store `new` if the entry's value is `== old`, or pickles as it does."""
        encoded = encode_key(key)
        return self._follow(encoded, recipes.replace(encoded, key, old, new, lifespan))

    def remove(self, key: Any, value: Any = ABSENT) -> bool:
        """Whether there was an entry to remove; given a value, one that is `==` to it."""
        encoded = encode_key(key)
        return self._follow(encoded, recipes.remove(encoded, value))

    def increment(self, key: Any, by: Number = 1, lifespan: Lifespan = None) -> Number:
        """Adds atomically, and returns the sum. An absent key counts as 0, and gets a lifespan."""
        encoded = encode_key(key)
        return self._follow(encoded, recipes.increment(encoded, key, by, lifespan))

    def compute(self, key: Any, function: Callable[[Any], T], default: Any = None) -> T:
        """Stores `function(old)` atomically, and returns it. The function may run several times."""
        encoded = encode_key(key)
        return self._follow(encoded, recipes.compute(encoded, key, function, default))

    def watch(self, keys: Iterable[Any] | None = None, initial: bool = False) -> "Watch":
        """The changes from now on; with `initial`, first a put for each entry that is there."""
        from .watch import begin_watch

        return begin_watch(self.gateway, self.name, self._segment_count, keys, initial)

    def __delitem__(self, key: Any) -> None:
        if not self.remove(key):
            raise KeyError(key)

    def pop(self, key: Any, default: Any = ABSENT) -> Any:
        encoded = encode_key(key)
        return self._follow(encoded, recipes.pop(encoded, key, default))

    def popitem(self) -> tuple[Any, Any]:
        missing = object()
        for key in self:
            if (value := self.pop(key, missing)) is not missing:
                return key, value
        raise KeyError("the cache is empty")

    def setdefault(self, key: Any, default: Any = None) -> Any:
        encoded = encode_key(key)
        return self._follow(encoded, recipes.setdefault(encoded, key, default))

    def clear(self) -> None:
        """Empty the cache, on all nodes at once. This also ends the errors about lost segments."""
        self.gateway.command(Clear(self.name))
