"""`gridnode load`: files, or a dump, into a cache."""

import contextlib
import itertools
import secrets
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128_digest

from ...mapreduce.files.input import FileInput
from ...mapreduce.progress import Bar
from ...membership.catalog import BeginLoad, EndLoad, check_filled
from ...transport.errors import CacheStateError, ConfigError, InputError, printable
from ...transport.keys import encode_key
from ..client import dumps
from ..client.cache import Cache
from ..client.manager import CacheManager
from .common import connect, input_options, say

_AGAIN = "comes again; pass --on-duplicate first or last"


class Loading:
    """Everything is read twice: first without the cache, so that a bad file changes nothing."""

    def __init__(self, files: FileInput, column: str | None = None, winner: str = "error") -> None:
        self._files, self._column, self._winner = files, column, winner
        self._is_dump = files.all_begin_with(dumps.MAGIC)
        if self._is_dump and column is not None:
            raise ConfigError("a dump has its keys already, so --key does not apply")
        for source in () if self._is_dump else files.sources:
            if source.label.endswith(".dump") and dumps.MAGIC.startswith(source.read(0, 16)):
                raise InputError(f"{source.label} is a dump that is cut short")
        self._plan = [] if self._is_dump else files.plan()
        self._taken: set[bytes] = set()  # digests of the keys that the cache has already
        self._seen: set[bytes] = set()
        self._bar = Bar(sys.stderr.isatty())
        self.count = 0

    def _is_wanted(self, encoded_key: bytes) -> bool | None:
        """None for a repeated key, if the user has not said which wins."""
        digest = xxh3_128_digest(encoded_key)
        if digest in self._seen:
            return {"first": False, "last": True}.get(self._winner)
        self._seen.add(digest)
        return True

    def _entries(self, phase: str) -> Iterator[tuple[Any, Any]]:
        self._seen, self.count = set(self._taken), 0
        for done, split in enumerate(self._plan):
            self._bar.show(phase, done, len(self._plan))
            for place, value in self._files.records([split]):
                key = place if self._column is None else _key_of(self._column, place, value)
                is_wanted = self._column is None or self._is_wanted(encode_key(key))
                if is_wanted is None:
                    raise _error(place, f"the key {key!r:.80} {_AGAIN}")
                if is_wanted:
                    self.count += 1
                    yield key, value

    def _batches(self, phase: str, total: int) -> Iterator[dumps.Batch]:
        self._seen, done = set(self._taken), 0
        may_repeat = self._taken or len(self._files.sources) > 1
        for source, stream in self._files.streams():
            for keys, contents, expiries in dumps.read_dump(stream, source.label):
                done += len(keys)
                self._bar.show(phase, done, total or done + 1)
                wanted = [not may_repeat or self._is_wanted(key) for key in keys]
                if None in wanted:
                    raise InputError(f"{source.label}: a key {_AGAIN}")
                kept: Any = [
                    list(itertools.compress(c, wanted)) for c in (keys, contents, expiries)
                ]
                yield kept

    def _check(self) -> None:
        if self._is_dump:
            self.count = sum(len(batch[0]) for batch in self._batches("check", 0))
        for _ in () if self._is_dump else self._entries("check"):
            pass

    def _store(self, cache: Cache) -> None:
        if self._is_dump:
            self.count = sum(dumps.restore(cache, b) for b in self._batches("load", self.count))
        else:
            cache.put_all(self._entries("load"))

    def fill(self, manager: CacheManager, name: str | None, mode: str) -> str:
        """Until it ends, which may be never, the cache is marked so that jobs refuse it."""
        gateway, description = manager.gateway, manager.gateway.describe()
        name = description.default_cache if name is None else name
        paths = tuple(printable(source.identity) for source in self._files.sources)
        seen = description.caches.get(name)
        if seen is not None and mode != "replace":
            check_filled(name, seen)
            self._check_room(manager.get_cache(name), set(paths) & set(seen.files), mode)
        with contextlib.closing(self._bar):
            self._check()
            if mode == "replace" and not (self.count or self._is_dump):
                raise InputError(f"the input holds no records, so the cache {name!r} is kept")
            if not isinstance(manager.get_cache(name), Cache):
                raise CacheStateError(f"the cache {name!r} is read-only")
            busy = CacheStateError(f"someone else is filling or has cleared the cache {name!r}")
            if seen is None and ((seen := gateway.describe().caches[name]).files or seen.loading):
                raise busy
            token = secrets.randbits(62) + 1
            gateway.command(BeginLoad(name, seen, token, paths, clear=mode == "replace"))
            info = gateway.describe().caches.get(name)
            if info is None or info.loading != token:
                raise busy
            try:
                self._store(Cache(gateway, name, info.layout.segments, info.generation))
            except BaseException:
                self._bar.write(f"the cache {name!r} is left incomplete; load it with --replace\n")
                raise
        gateway.command(EndLoad(name, token))
        return name

    def _check_room(self, cache: Cache, again: set[str], mode: str) -> None:
        if not (size := len(cache)):
            return
        if mode != "append":
            problem = f"the cache {cache.name!r} is not empty ({size:,} entries)"
            raise CacheStateError(f"{problem}; pass --replace or --append")
        if self._column is not None or self._is_dump:
            self._taken = set(map(xxh3_128_digest, cache.raw_keys()))
        elif again := again or self._already_in(cache):
            problem = f"{min(again)} is in the cache {cache.name!r} already"
            raise CacheStateError(f"{problem}; load it under another name, or --replace all")

    def _already_in(self, cache: Cache) -> set[str]:
        """A cache that came from a dump or a job has no list of its files, but has their keys."""
        firsts = {source.label: (split, source) for split, source in reversed(self._plan)}
        keys = [
            k for p in firsts.values() for k, _ in itertools.islice(self._files.records([p]), 1)
        ]
        return {key[0] if isinstance(key, tuple) else key for key in cache.get_all(keys)}


def _key_of(column: str, place: Any, record: Any) -> Any:
    if not isinstance(record, dict):
        raise _error(place, "--key needs CSV, TSV or JSON objects; see --format")
    if column not in record:
        near = list(record)[:30]
        raise _error(place, f"there is no column {column!r}; there are: {', '.join(near)}")
    if record[column] in (None, "") or isinstance(record[column], dict | list):
        raise _error(place, f"{record[column]!r:.80} in the column {column!r} is no key")
    return record[column]


def _error(place: Any, problem: str) -> InputError:
    where = "{}, at byte {}".format(*place) if isinstance(place, tuple) else place
    return InputError(f"{where}: {problem}")


def load(options: Namespace) -> None:
    files = FileInput(None, options.files, **input_options(options))
    loading = Loading(files, options.key, options.on_duplicate)
    mode = "replace" if options.replace else "append" if options.append else "new"
    with connect(options) as manager:
        name = loading.fill(manager, options.cache, mode)
    say(f"loaded {loading.count:,} records into the cache {name!r}")
