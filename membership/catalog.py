"""Commands that change the list of caches. A view change carries them out, on all nodes at once."""

from typing import Any, Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from ..transport.errors import (
    CacheStateError,
    DataLostError,
    GridError,
    LimitError,
    NoSuchCacheError,
)
from .view import Appended, CacheInfo, Reset, Settings, View, Watched

MAX_CACHES = 1000
APPENDS_KEPT = 100
COMMITS_KEPT = 100
_RESETS_KEPT = 16
_COUNT_BITS = 24  # a generation is the number of its view, and a count within that
_STAGING = "\0staging "  # no user's cache can be named so


class _Action(Struct, tag=True, array_like=True):
    pass


class Create(_Action):
    name: str
    like: str = ""  # take the layout of this cache


class Remove(_Action):
    name: str


class Clear(_Action):
    name: str


class AcceptLoss(_Action):
    name: str | None


class KeepHistory(_Action):
    """For watches, from now on."""

    name: str


class BeginFill(_Action):
    """Make the staging cache of a `load` or `store_in`."""

    fill: int
    destination: str
    filled_by: int


class Seal(_Action):
    """Hold the destination's writes back for this fill, unless another has it sealed."""

    fill: int
    destination: str


class CommitFill(_Action):
    """Does nothing if the staging cache is gone, or if it would add to a cache without its seal.

    To `add` is to keep any entry that the destination has, and to `overwrite` is not to.
    """

    fill: int
    destination: str
    how: Literal["replace", "add", "overwrite"]


class AbortFill(_Action):
    """Once this is decided, the fill has been committed or never will be."""

    fill: int


class DeclareDead(_Action):
    """The operator's word, given where there is a quorum."""

    nodes: tuple[int, ...]


class Shutdown(_Action):
    """Every member stops where it stands."""


class ResumeMerge(_Action):
    """A member still has data of a cluster that ended in order to merge."""

    ended: View


class MergeSent(_Action):
    """This node has sent all that it had of that cluster."""

    node: int
    cluster: int


CacheAction = Create | Remove | Clear | AcceptLoss | KeepHistory
FillAction = BeginFill | Seal | CommitFill | AbortFill
Action = CacheAction | FillAction | DeclareDead | Shutdown | ResumeMerge | MergeSent


def staging_name(fill: int) -> str:
    return f"{_STAGING}{fill}"


def fill_of(cache: str) -> int:
    """Zero unless it is a staging cache."""
    return int(cache.removeprefix(_STAGING)) if cache.startswith(_STAGING) else 0


def no_such_cache(name: str, caches: dict[str, CacheInfo]) -> NoSuchCacheError:
    names = sorted(other for other, info in caches.items() if not info.is_staging)
    return NoSuchCacheError(f"there is no cache {name!r}; there are: {', '.join(names) or 'none'}")


def staged_entries_lost() -> DataLostError:
    return DataLostError("new entries died with all their owners, so the cache is left as it was")


class Catalog:
    """The caches of a view that is being drafted."""

    def __init__(
        self, caches: dict[str, CacheInfo], settings: Settings, view_number: int, nonce: int
    ) -> None:
        self.caches = dict(caches)
        self.committed: list[int] = []
        self._before, self._settings = caches, settings
        self._view_number, self._nonce = view_number, nonce
        self._last_number = view_number << _COUNT_BITS

    def create(self, name: str, like: str = "", filled_by: int = 0) -> None:
        if name not in self.caches:
            model = self.caches.get(like)
            layout = model.layout if model else self._settings.layout_of(like or name)
            self.caches[name] = CacheInfo(
                self._next_number(), layout, self._new_filling(), filled_by=filled_by
            )

    def change(self, name: str, **fields: Any) -> None:
        self.caches[name] = replace(self._get(name), **fields)

    def begin_filling(self, name: str) -> None:
        """Its entries change in bulk, so what a reader or a sealed fill has seen is void."""
        self.change(name, fillings=self._new_filling(), sealed_by=0)

    def mark_lost(self, name: str, segments: set[int] | frozenset[int]) -> None:
        self.change(name, lost=self.caches[name].lost | segments)

    def is_new(self, name: str) -> bool:
        """Whether it starts empty in this view."""
        return self.caches[name].generation >> _COUNT_BITS == self._view_number

    def finish(self, members: set[int]) -> dict[str, CacheInfo]:
        """Fills end with their nodes, and seals with their fills."""
        caches = {
            n: c for n, c in self.caches.items() if not c.is_staging or c.filled_by in members
        }
        for name, info in caches.items():
            if info.sealed_by and staging_name(info.sealed_by) not in caches:
                info = replace(info, sealed_by=0)
            if info != self._before.get(name):
                caches[name] = replace(info, changed_in=self._view_number)
        return caches

    def apply(self, action: CacheAction | FillAction) -> GridError | None:
        try:
            self._apply(action)
        except GridError as error:
            return error
        return None

    def _apply(self, action: CacheAction | FillAction) -> None:
        match action:
            case Create(name, like):
                if not like:  # a merge could never end without its cache of conflicts
                    self._check_room(name)
                self.create(name, like)
            case Remove(name):
                self.caches.pop(name, None)
            case Clear(name):
                old = self._get(name)
                filling, generation = self._new_filling(), self._next_number()
                self._reset(
                    name, CacheInfo(generation, old.layout, filling, filled_by=old.filled_by)
                )
            case KeepHistory(name):
                if (info := self._get(name)).watched is None:
                    first = Reset(0, info.generation)
                    self.change(name, watched=Watched(self._next_number(), (first,)))
            case AcceptLoss(name):
                for each in list(self.caches) if name is None else [name]:
                    self._accept_loss(each)
            case BeginFill(fill, destination, filled_by):
                self._check_room(staging_name(fill))
                self.create(staging_name(fill), destination, filled_by)
            case Seal(fill, destination):
                if destination in self.caches and not self.caches[destination].sealed_by:
                    self.change(destination, sealed_by=fill)
            case CommitFill():
                self._commit(action)
            case AbortFill(fill):
                self.caches.pop(staging_name(fill), None)
            case _:
                assert_never(action)

    def _reset(self, name: str, new: CacheInfo) -> None:
        old = self.caches.get(name)
        if old is not None and old.watched and old.layout == new.layout:
            resets = old.watched.resets
            resets += (Reset(resets[-1].number + 1, new.generation, old.appended),)
            new = replace(new, watched=Watched(old.watched.id, resets[-_RESETS_KEPT:]))
        self.caches[name] = new

    def _accept_loss(self, name: str) -> None:
        info = self._get(name)
        if not info.is_staging and (
            info.lost or info.unmerged_from
        ):  # a fill must notice what it has lost
            self.change(name, lost=frozenset(), unmerged_from=frozenset())
            self.begin_filling(name)

    def _commit(self, commit: CommitFill) -> None:
        fill, name = commit.fill, commit.destination
        staged, destination = self.caches.get(staging_name(fill)), self.caches.get(name)
        if staged is None:
            return
        if staged.lost:
            raise staged_entries_lost()
        if destination is None or commit.how == "replace":
            self._reset(name, CacheInfo(staged.generation, staged.layout, (fill,)))
        elif destination.sealed_by != fill:
            return
        elif destination.layout != staged.layout:
            raise CacheStateError(f"the cache {name!r} was made anew while it was being filled")
        else:
            overwrites = commit.how == "overwrite"
            # What is overwritten is gone, so the reads that are under way cannot go on.
            earlier = () if overwrites else destination.fillings[-APPENDS_KEPT:]
            # The comparison under the seal has made every holder move the last append in.
            appended = Appended(staged.generation, overwrites)
            self.change(name, fillings=(*earlier, fill), appended=appended, sealed_by=0)
        del self.caches[staging_name(fill)]
        self.committed.append(fill)

    def _check_room(self, name: str) -> None:
        if name not in self.caches and len(self.caches) >= MAX_CACHES:
            raise LimitError(f"a cluster holds at most {MAX_CACHES} caches, with fills under way")

    def _next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def _new_filling(self) -> tuple[int]:
        """Unlike a generation, it does not come again in a cluster that was restarted."""
        return (xxh3_64_intdigest(self._next_number().to_bytes(16), self._nonce) >> 1 | 1,)

    def _get(self, name: str) -> CacheInfo:
        if name not in self.caches:
            raise no_such_cache(name, self.caches)
        return self.caches[name]
