"""How a read of a whole cache stays with the one filling that it began on.

Each bulk change gives a cache a new filling, with a random id. The payloads of an append have that
id as their version, so a read that began earlier can pass over them. Any other bulk change takes
the earlier fillings away, and the reads that are pinned to them fail.
"""

from msgspec import Struct

from ..transport.errors import CacheChangedError, DataLostError
from .catalog import APPENDS_KEPT, no_such_cache
from .view import CacheInfo, View


class Pin(Struct, array_like=True):
    """Zero stands for whatever the first request finds."""

    lineage: int = 0
    filling: int = 0

    def fill_in(self, lineage: int, filling: int = 0) -> None:
        """What it names already stays."""
        self.lineage = self.lineage or lineage
        self.filling = self.filling or filling


def restarted() -> DataLostError:
    return DataLostError("every node was restarted meanwhile, and the entries went with them")


def check_lineage(view: View, lineage: int) -> None:
    if lineage and lineage not in view.lineages:
        raise restarted()


def pinned_cache(view: View, name: str, pin: Pin | None) -> CacheInfo:
    """Raises unless the view still has what the pin names."""
    info = view.caches.get(name)
    if pin is not None:
        check_lineage(view, pin.lineage)
        if pin.filling and (info is None or pin.filling not in info.fillings):
            raise _changed(name, info)
    if info is None:
        raise no_such_cache(name, view.caches)
    return info


def _changed(name: str, info: CacheInfo | None) -> CacheChangedError:
    if info is None:
        how = "removed"
    elif len(info.fillings) > APPENDS_KEPT:
        how = f"refilled, or appended to more than {APPENDS_KEPT} times,"
    else:
        how = "cleared, refilled or merged, or its losses were accepted,"
    return CacheChangedError(f"the cache {name!r} was {how} while it was being read")


def hidden_versions(info: CacheInfo, pin: Pin | None) -> tuple[int, ...]:
    """The versions of the payloads that were appended after the pin."""
    if pin is None or not pin.filling:
        return ()
    return info.fillings[info.fillings.index(pin.filling) + 1 :]
