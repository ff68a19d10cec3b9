"""Commands that change the list of caches. A view change carries them out, on all nodes at once."""

from msgspec import Struct
from msgspec.structs import replace

from ..transport.errors import (
    CacheStateError,
    DataLostError,
    GridError,
    LimitError,
    NoSuchCacheError,
)
from .view import CacheInfo, Settings, View

MAX_CACHES = 1000


class _Action(Struct, tag=True, array_like=True):
    pass


class Create(_Action):
    name: str
    like: str = ""  # take the layout of this cache
    owner: int = 0


class Remove(_Action):
    name: str


class Clear(_Action):
    name: str


class AcceptLoss(_Action):
    name: str | None


class BeginLoad(_Action):
    """Refused if the cache has changed since the caller judged it fit to fill."""

    name: str
    seen: CacheInfo
    token: int
    files: tuple[str, ...] = ()
    clear: bool = False


class EndLoad(_Action):
    name: str
    token: int


class Publish(_Action):
    """Put a staging cache in the place of another."""

    staging: str
    name: str


class Bury(_Action):
    nodes: tuple[int, ...]


class Bring(_Action):
    """A member still has data of a cluster that ended in order to merge."""

    ended: View


class Poured(_Action):
    node: int
    cluster: int


CacheAction = Create | Remove | Clear | AcceptLoss | BeginLoad | EndLoad | Publish
Action = CacheAction | Bury | Bring | Poured


def no_such_cache(name: str, caches: dict[str, CacheInfo]) -> NoSuchCacheError:
    names = sorted(other for other, info in caches.items() if not info.owner)
    return NoSuchCacheError(f"there is no cache {name!r}; there are: {', '.join(names) or 'none'}")


def check_filled(name: str, info: CacheInfo) -> None:
    if info.loading:
        raise CacheStateError(
            f"the cache {name!r} is incomplete: a load into it was interrupted, or is still "
            "running; wait for it, or load again with --replace"
        )


class Catalog:
    """The caches of a view that is being drafted."""

    def __init__(self, caches: dict[str, CacheInfo], settings: Settings, view_number: int) -> None:
        self.caches = dict(caches)
        self._settings = settings
        self._last_generation = view_number << 24

    def create(self, name: str, like: str = "", owner: int = 0) -> CacheInfo:
        if name not in self.caches:
            model = self.caches.get(like)
            layout = model.layout if model else self._settings.layout_of(like or name)
            self.caches[name] = CacheInfo(self._new_generation(), layout, owner=owner)
        return self.caches[name]

    def mark_lost(self, name: str, segments: set[int] | frozenset[int]) -> None:
        self.caches[name] = replace(self.caches[name], lost=self.caches[name].lost | segments)

    def apply(self, action: CacheAction) -> GridError | None:
        try:
            self._apply(action)
        except GridError as error:
            return error
        return None

    def _apply(self, action: CacheAction) -> None:
        match action:
            case Create(name, like, owner):
                if name not in self.caches and len(self.caches) >= MAX_CACHES:
                    raise LimitError(f"a cluster holds at most {MAX_CACHES} caches")
                self.create(name, like, owner)
            case Remove(name):
                self.caches.pop(name, None)
            case Clear(name):
                self._clear(name)
            case AcceptLoss(name):
                for each in list(self.caches) if name is None else [name]:
                    if not self._get(each).owner:  # a job must still notice what it has lost
                        self.caches[each] = replace(self.caches[each], lost=frozenset())
            case BeginLoad(name, seen, token, files, clear):
                self._check_unchanged(name, seen)
                info = self._clear(name) if clear else seen
                self.caches[name] = replace(info, files=info.files + files, loading=token)
            case EndLoad(name, token):
                if self._get(name).loading != token:
                    raise CacheStateError(f"the cache {name!r} was cleared while it was filled")
                self.caches[name] = replace(self.caches[name], loading=0)
            case Publish(staging, name):
                if self._get(staging).lost:
                    raise DataLostError(f"results meant for {name!r} died with their only owner")
                self.caches[name] = replace(self.caches.pop(staging), owner=0)

    def _new_generation(self) -> int:
        self._last_generation += 1
        return self._last_generation

    def _get(self, name: str) -> CacheInfo:
        if name not in self.caches:
            raise no_such_cache(name, self.caches)
        return self.caches[name]

    def _clear(self, name: str) -> CacheInfo:
        old = self._get(name)
        self.caches[name] = CacheInfo(self._new_generation(), old.layout, owner=old.owner)
        return self.caches[name]

    def _check_unchanged(self, name: str, seen: CacheInfo) -> None:
        if self._get(name) != seen:
            raise CacheStateError(f"someone else is filling or has cleared the cache {name!r}")
