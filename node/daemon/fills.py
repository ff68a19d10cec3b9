"""The fills that this node drives: each from its staging cache to its commit."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Literal

from ...mapreduce.fills import FillReceipt, FillSpec, Occupied, OccupiedError, Staging
from ...membership.catalog import (
    COMMITS_KEPT,
    AbortFill,
    BeginFill,
    Clear,
    CommitFill,
    Seal,
    fill_of,
    staging_name,
)
from ...membership.pins import Pin, restarted
from ...membership.view import Bound, CacheInfo, View
from ...transport.errors import (
    GridError,
    LinkError,
    MemoryFullError,
    NoSuchCacheError,
    OutcomeUnknownError,
    UnavailableError,
)
from ..operations import Compare, Weigh
from .async_core import AsyncCore


def is_committed(view: View | None, receipt: FillReceipt) -> bool:
    """As of this view."""
    if view is None or (view.lineage != receipt.lineage and receipt.lineage in view.lineages):
        raise OutcomeUnknownError("the cache may or may not have been filled: clusters have merged")
    if view.lineage != receipt.lineage:
        raise restarted()
    if any(fill == receipt.fill for fill, _ in view.commits):
        return True
    if len(view.commits) == COMMITS_KEPT and view.commits[0][1] > receipt.view:
        raise OutcomeUnknownError(
            f"the cache may or may not have been filled: {COMMITS_KEPT} later fills hide that"
        )
    return False


class NodeFill:
    staging: Staging

    def __init__(self, core: AsyncCore, spec: FillSpec) -> None:
        self.id = secrets.randbits(63) | 1
        self._core, self._spec = core, spec

    async def begin(self) -> None:
        core, spec = self._core, self._spec
        destination = (await core.wait_for_view()).caches.get(spec.destination)
        if (
            destination is not None and spec.mode != "replace"
        ):  # refuse before the work, if possible
            counts = await core.count(
                spec.destination, range(destination.layout.segment_count), None
            )
            entries = sum(counted.entries for counted in counts.values())
            if entries and spec.mode == "new":
                raise OccupiedError(Occupied(entries))
        await core.command(BeginFill(self.id, spec.destination, core.me.id))
        await self._find_staging()

    async def _find_staging(self) -> None:
        view = await self._core.wait_for_view()
        info = self._staged(view)
        pin = Pin(view.lineage, info.fillings[-1])
        self.staging = Staging(staging_name(self.id), info.layout.segment_count, pin, self.id)

    def _staged(self, view: View) -> CacheInfo:
        if staging_name(self.id) not in view.caches:
            # To the caller that is as if this node had been lost, and it starts again.
            raise LinkError(f"node {self._core.me.name} was out of its cluster for a time")
        return view.caches[staging_name(self.id)]

    async def start_over(self) -> None:
        self._staged(await self._core.wait_for_view())
        try:
            await self._core.command(Clear(self.staging.cache))
        except OutcomeUnknownError as error:  # of the staging cache, not of the destination
            raise LinkError(f"node {self._core.me.name} lost touch with its cluster") from error
        await self._find_staging()

    def receipt(self) -> FillReceipt:
        view = self._core.latest_view()
        return FillReceipt(self.id, self.staging.pin.lineage, view.number if view else 0)

    async def commit(self) -> int:
        core, spec = self._core, self._spec
        deadline = asyncio.get_running_loop().time() + core.patience_s
        while asyncio.get_running_loop().time() < deadline:
            view = await core.wait_for_view()
            staged, destination = self._staged(view), view.caches.get(spec.destination)
            if destination is None or spec.mode == "replace":
                duplicates = 0
            elif destination.sealed_by == self.id:
                duplicates = await self._compare(destination, staged)
            elif destination.sealed_by:
                await core.wait_for_change(view)
                continue
            else:
                await core.command(Seal(self.id, spec.destination))
                continue
            how = "replace" if destination is None else self._how(duplicates)
            if bound := view.settings.bounds.get(spec.destination):
                await self._check_bound(bound, staged, how)
            receipt = self.receipt()
            await core.command(CommitFill(self.id, spec.destination, self._how(duplicates)))
            if is_committed(core.latest_view(), receipt):
                return duplicates
            # The destination was cleared, replaced or made meanwhile, and must be compared anew.
        raise UnavailableError(
            f"others have kept filling the cache {spec.destination!r} for {core.patience_s:g} s"
        )

    def _how(self, duplicates: int) -> Literal["replace", "add", "overwrite"]:
        if self._spec.mode == "replace":
            return "replace"
        return "overwrite" if duplicates and self._spec.on_duplicate == "last" else "add"

    async def _check_bound(self, bound: Bound, staged: CacheInfo, how: str) -> None:
        cache, weigh = self._spec.destination, Weigh(staged.generation, how == "overwrite")
        if how == "replace":
            cache, weigh = self.staging.cache, Weigh()
        operations = dict.fromkeys(range(staged.layout.segment_count), weigh)
        counts = (await self._core.perform(cache, operations, None)).values()
        weight = sum(each.size if bound.is_in_bytes else each.entries for each in counts)
        if weight > bound.limit:
            raise MemoryFullError(
                f"the cache {self._spec.destination!r} would hold {weight:,} "
                f"{'bytes' if bound.is_in_bytes else 'entries'}, which is past its "
                f"{bound.setting}; it is left as it was"
            )

    async def _compare(self, destination: CacheInfo, staged: CacheInfo) -> int:
        """The seal keeps the answer true until the commit."""
        spec = self._spec
        operations = dict.fromkeys(
            range(destination.layout.segment_count), Compare(staged.generation)
        )
        try:
            results = await self._core.perform(spec.destination, operations, None)
        except NoSuchCacheError:
            return 0
        overlaps = results.values()
        found = Occupied(sum(o.entries for o in overlaps), sum(o.duplicates for o in overlaps))
        if found.entries and spec.mode == "new":
            raise OccupiedError(Occupied(found.entries))
        if found.entries and spec.has_new_files:
            found.file = next((overlap.file for overlap in overlaps if overlap.file), None)
        if found.duplicates and spec.on_duplicate == "error":
            found.key, found.stub = next((o.key, o.stub) for o in overlaps if o.key)
        if found.file or found.key:
            raise OccupiedError(found)
        return found.duplicates


class Fills:
    def __init__(self, core: AsyncCore) -> None:
        self._core = core
        self._open: set[int] = set()
        self._aborting: set[int] = set()

    @contextlib.asynccontextmanager
    async def open(self, spec: FillSpec) -> AsyncIterator[NodeFill]:
        fill = NodeFill(self._core, spec)
        self._open.add(fill.id)
        try:
            await fill.begin()
            yield fill
        except Exception:
            view = self._core.latest_view()
            if view and staging_name(fill.id) in view.caches:
                with contextlib.suppress(GridError):  # so that its memory is free when it fails
                    await self._core.command(AbortFill(fill.id))
            raise
        finally:
            self._open.remove(fill.id)
            self.tick()

    def tick(self) -> None:
        """Abort the fills that nobody drives any more, until that succeeds."""
        view = self._core.latest_view()
        for name, info in list(view.caches.items()) if view else ():
            if (
                info.filled_by == self._core.me.id
                and fill_of(name) not in self._open | self._aborting
            ):
                self._abort(fill_of(name))

    def _abort(self, fill: int) -> None:
        self._aborting.add(fill)
        self._core.begin_command(AbortFill(fill), lambda: self._aborting.remove(fill))

    async def settle(self, receipt: FillReceipt) -> bool:
        await self._core.command(AbortFill(receipt.fill))
        return is_committed(self._core.latest_view(), receipt)
