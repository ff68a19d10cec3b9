"""Files, or a dump, into a cache: all of it or nothing."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128_digest

from ...mapreduce.client.commit import refusal
from ...mapreduce.client.progress import Bar
from ...mapreduce.client.stop import Stop
from ...mapreduce.fills import FillSpec, Mode, Occupied, OccupiedError, OnDuplicate
from ...mapreduce.formats.input import FileInput, check_unchanged
from ...mapreduce.formats.places import Places
from ...mapreduce.spec import TEMPORARY_CACHE
from ...transport.encoding.batch import Batch
from ...transport.encoding.keys import encode_key
from ...transport.errors import (
    CacheStateError,
    ConfigError,
    InputError,
    LimitError,
    UnsupportedKeyError,
    UnsupportedValueError,
    printable,
)
from . import dump
from .filling import fill_cache
from .manager import CacheManager, check_cache_name, existing_cache
from .writing import BulkWriter

_TO_CHOOSE = "--on-duplicate first or last"


class Loading:
    def __init__(
        self, files: FileInput, bar: Bar, column: str | None = None, winner: OnDuplicate = "error"
    ) -> None:
        self.count = 0
        self._files, self._column = files, column
        self._is_dump = files.all_begin_with(dump.MAGIC)
        if self._is_dump and column is not None:
            raise ConfigError("a dump has its keys already, so --key does not apply")
        for source in () if self._is_dump else files.sources:
            if source.name.endswith(".dump") and dump.MAGIC.startswith(source.read(0, 16)):
                raise InputError(f"{source.label} is a dump that is cut short")
        self._is_keyed_by_place = column is None and not self._is_dump
        self._winner: OnDuplicate = "error" if self._is_keyed_by_place else winner
        self._plan = [] if self._is_dump else files.plan()
        self._seen: set[bytes] = set()  # digests of the keys so far
        self._place: Any = None
        self._bar = bar

    def _is_wanted(self, encoded_key: bytes) -> bool | None:
        """None for a repeated key, if the user has not said which wins."""
        digest = xxh3_128_digest(encoded_key)
        if digest in self._seen:
            return {"first": False, "last": True}.get(self._winner)
        self._seen.add(digest)
        return True

    def _entries(self) -> Iterator[tuple[Any, Any]]:
        for done, split in enumerate(self._plan):
            self._bar.show("load", done, len(self._plan))
            for place, value in self._files.records([split]):
                self._place = split[0], place
                key = place if self._column is None else _key_of(self._column, self._place, value)
                is_wanted = self._column is None or self._is_wanted(encode_key(key))
                if is_wanted is None:
                    raise _error(self._place, f"the key {key!r:.80} comes again; pass {_TO_CHOOSE}")
                if is_wanted:
                    self.count += 1
                    yield key, value

    def _batches(self, version: int) -> Iterator[Batch]:
        sources = self._files.sources
        sizes = [source.size for source in sources]
        for index, (source, stream) in enumerate(self._files.streams()):
            for batch in dump.read_dump(stream, source.label, version):
                self._bar.show("load", sum(sizes[:index]) + source.reached, sum(sizes))
                wanted = [len(sources) == 1 or self._is_wanted(key) for key in batch.keys]
                if None in wanted:
                    raise InputError(f"{source.label}: a key comes again; pass {_TO_CHOOSE}")
                yield batch.take(itertools.compress(range(len(batch)), wanted))

    def _stage(self, spec: FillSpec, writer: BulkWriter) -> None:
        self._seen, self.count = set(), 0
        if self._is_dump:
            self.count = writer.put_dumped(self._batches(writer.version))
            return
        try:
            writer.put_all(self._entries(), None)
        except (LimitError, UnsupportedKeyError, UnsupportedValueError) as error:
            raise Places(self._plan).located(_error(self._place, str(error))) from None
        except InputError as error:
            raise Places(self._plan).located(error) from error.__cause__
        check_unchanged(self._plan)
        self.count = len(self._seen) or self.count  # a key that came again counts once
        if spec.mode == "replace" and not self.count:
            raise InputError(
                f"the input holds no records, so the cache {spec.destination!r} is kept"
            )
        writer.note_files([printable(source.identity).encode() for source in self._files.sources])

    def fill(self, manager: CacheManager, name: str | None, mode: Mode, stop: Stop) -> str:
        """Returns the cache's name."""
        description = manager.gateway.describe()
        name = description.default_cache if name is None else check_cache_name(name)
        if name.startswith(TEMPORARY_CACHE):
            raise CacheStateError(f"the cache {name!r} is read-only")
        spec = FillSpec(name, mode, self._winner, self._is_keyed_by_place)
        try:
            if mode == "append" and self._is_keyed_by_place and name in description.caches:
                self._check_new(manager, name)
            stage = functools.partial(self._stage, spec)
            duplicates = fill_cache(manager.gateway, spec, stage, stop)
        except OccupiedError as error:
            to_choose = "--replace" if self._is_keyed_by_place else _TO_CHOOSE
            raise refusal(spec, error.occupied, "--replace or --append", to_choose) from None
        if self._winner == "first":
            self.count -= duplicates
        return name

    def _check_new(self, manager: CacheManager, name: str) -> None:
        """By each file's first key: before the work, and also in a cache that came from a dump."""
        firsts = {source.label: (split, source) for split, source in reversed(self._plan)}
        keys = [
            k for p in firsts.values() for k, _ in itertools.islice(self._files.records([p]), 1)
        ]
        if found := existing_cache(manager, name).get_all(keys):
            path = min(key[0] if isinstance(key, tuple) else key for key in found)
            raise OccupiedError(Occupied(len(found), file=printable(path).encode()))


def _key_of(column: str, place: Any, record: Any) -> Any:
    if not isinstance(record, dict):
        raise _error(place, "--key needs CSV, TSV, Parquet or JSON objects; see --format")
    if column not in record:
        near = list(record)[:30]
        raise _error(place, f"there is no column {column!r}; there are: {', '.join(near)}")
    if record[column] in (None, "") or isinstance(record[column], dict | list):
        raise _error(place, f"{record[column]!r:.80} in the column {column!r} is no key")
    return record[column]


def _error(place: Any, problem: str) -> InputError:
    """`place` is a split, and the key of a record in it."""
    split, key = place
    if isinstance(key, tuple):
        return InputError.at(key[0], split.unit, key[1], problem)
    return InputError(f"{key}: {problem}")
