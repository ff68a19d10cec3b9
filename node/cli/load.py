"""`gridnode load`: files into a cache."""

import difflib
import secrets
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128_digest

from ...mapreduce.engine.master import check_filled
from ...mapreduce.files.input import FileInput
from ...membership.catalog import BeginLoad, EndLoad
from ...transport.errors import CacheStateError, InputError, printable
from ...transport.keys import encode_key
from ..client.cache import Cache
from ..client.manager import CacheManager
from .common import connect, input_options, say


class Loading:
    def __init__(self, files: FileInput, column: str | None = None, winner: str = "error") -> None:
        self._files, self._plan = files, files.plan()
        self._column, self._winner = column, winner
        self._taken: set[bytes] = set()  # digests of the keys that the cache has already
        self.count = 0

    def _entries(self) -> Iterator[tuple[Any, Any]]:
        seen, self.count = set(self._taken), 0
        for key, value in self._files.records(self._plan):
            if self._column is not None:
                place, key = key, self._key_of(self._column, key, value)
                digest = xxh3_128_digest(encode_key(key))
                if digest in seen and self._winner == "error":
                    raise _error(
                        place, f"the key {key!r:.80} comes again; pass --on-duplicate first or last"
                    )
                if digest in seen and self._winner == "first":
                    continue
                seen.add(digest)
            self.count += 1
            yield key, value

    def _key_of(self, column: str, place: Any, record: Any) -> Any:
        if not isinstance(record, dict):
            raise _error(place, "--key needs CSV, TSV or JSON objects; see --format")
        if column not in record:
            near = difflib.get_close_matches(column, record, n=8, cutoff=0)
            raise _error(place, f"there is no column {column!r}; there are: {', '.join(near)}")
        if record[column] in (None, "") or isinstance(record[column], dict | list):
            raise _error(place, f"{record[column]!r:.80} in the column {column!r} is no key")
        return record[column]

    def fill(self, manager: CacheManager, name: str | None, mode: str) -> str:
        """Until it ends, which may be never, the cache is marked so that jobs refuse it."""
        gateway, description = manager.gateway, manager.gateway.describe()
        name = description.default_cache if name is None else name
        paths = tuple(printable(source.identity) for source in self._files.sources)
        if name in description.caches and mode != "replace":
            check_filled(name, description.caches[name])
            self._check_room(
                manager.get_cache(name), set(paths) & set(description.caches[name].files), mode
            )
        for _ in self._entries():  # all is read once first, so that a bad file changes nothing
            pass
        if not isinstance(manager.get_cache(name), Cache):
            raise CacheStateError(f"the cache {name!r} is read-only")
        seen = description.caches.get(name)
        if seen is None:
            seen = gateway.describe().caches[name]
            if seen.files or seen.loading:
                raise CacheStateError(f"someone else is filling the cache {name!r}")
        token = secrets.randbits(62) + 1
        gateway.command(BeginLoad(name, seen, token, paths, clear=mode == "replace"))
        info = gateway.describe().caches.get(name)
        if info is None or info.loading != token:
            raise CacheStateError(f"someone else is filling or has cleared the cache {name!r}")
        Cache(gateway, name, info.layout.segments, info.generation).put_all(self._entries())
        gateway.command(EndLoad(name, token))
        return name

    def _check_room(self, cache: Cache, again: set[str], mode: str) -> None:
        if not (size := len(cache)):
            return
        if mode != "append":
            problem = f"the cache {cache.name!r} is not empty ({size:,} entries)"
            raise CacheStateError(f"{problem}; pass --replace or --append")
        if self._column is not None:
            self._taken = {xxh3_128_digest(encode_key(key)) for key in cache}
        elif again:
            raise CacheStateError(
                f"{min(again)} is in the cache {cache.name!r} already; pass --replace"
            )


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
