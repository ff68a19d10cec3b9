"""A dump of every cache, each into the cache of its name."""

import functools
from collections import deque
from collections.abc import Iterator

from ...mapreduce.client.commit import refusal
from ...mapreduce.client.progress import Bar
from ...mapreduce.client.stop import Stop
from ...mapreduce.fills import FillSpec, Mode, OccupiedError, OnDuplicate
from ...mapreduce.formats.input import FileInput
from ...transport.encoding.batch import Batch
from ...transport.errors import CacheStateError, GridError, InputError
from . import dump
from .filling import fill_cache
from .manager import CacheManager, check_cache_name, existing_cache
from .writing import BulkWriter


class LoadingAll:
    """All of the file is checked first. Each cache is then filled whole or not at all."""

    def __init__(self, files: FileInput, bar: Bar, winner: OnDuplicate) -> None:
        if len(files.sources) > 1:
            raise InputError("a dump of several caches must be loaded by itself")
        self.counts: dict[str, int] = {}  # of the caches that are filled
        self._files, self._bar = files, bar
        self._winner: OnDuplicate = winner
        self._sections = self._open()
        self.names = []
        for name, batches in self._sections:
            deque(batches(1), maxlen=0)
            self.names.append(check_cache_name(name))
        self._is_at: str | None = None  # the cache that comes next in `_sections`

    def _open(self) -> Iterator[tuple[str, dump.Batches]]:
        ((source, stream),) = self._files.streams()
        return dump.read_all(stream, source.label)

    def _batches(self, name: str, version: int) -> Iterator[Batch]:
        """It reads on from the last cache, unless a fill has to begin again."""
        if self._is_at != name:
            self._sections = self._open()
        self._is_at = None
        for found, batches in self._sections:
            if found == name:
                yield from batches(version)
                self._is_at = dict(zip(self.names, self.names[1:], strict=False)).get(name)
                return
            deque(batches(1), maxlen=0)
        raise InputError("the dump has changed while it was being read")

    def _stage(self, name: str, counts: list[int], writer: BulkWriter) -> None:
        counts.append(writer.put_dumped(self._batches(name, writer.version)))

    def fill(self, manager: CacheManager, mode: Mode) -> None:
        caches = manager.gateway.describe().caches
        there = [name for name in self.names if name in caches]
        if mode == "new" and (full := [n for n in there if len(existing_cache(manager, n))]):
            raise CacheStateError(
                f"these caches hold entries: {', '.join(full)}; pass --replace or --append"
            )
        for index, name in enumerate(self.names):
            self._bar.show("load", index, len(self.names))
            try:
                self.counts[name] = self._fill_one(
                    manager, FillSpec(name, mode, self._winner, False)
                )
            except GridError as error:
                done = f"; these caches were loaded before: {', '.join(self.counts)}"
                raise type(error)(f"{error}{done if self.counts else ''}") from None

    def _fill_one(self, manager: CacheManager, spec: FillSpec) -> int:
        counts, stop = list[int](), Stop()
        stage = functools.partial(self._stage, spec.destination, counts)
        try:
            with stop.all_or_nothing("the load"):
                duplicates = fill_cache(manager.gateway, spec, stage, stop)
        except OccupiedError as error:
            advice = "--replace or --append", "--on-duplicate first or last"
            raise refusal(spec, error.occupied, *advice) from None
        return counts[-1] - (duplicates if self._winner == "first" else 0)
