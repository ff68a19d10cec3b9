"""Commands that reach the data: those on single keys, `remove-cache` and `dump`."""

import contextlib
import functools
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ...mapreduce.client.progress import Bar
from ...mapreduce.formats.rendering import jsonable, terminal_field
from ...transport.errors import (
    CacheStateError,
    ConfigError,
    DataLostError,
    InputError,
    JobError,
    NoSuchCacheError,
    UnavailableError,
    UnsupportedValueError,
)
from ..client.cache import Cache
from ..client.dump import save_dump, write_all, write_dump
from ..client.manager import CacheManager, existing_cache
from ..client.reading import CacheReader
from ..client.watch import Watch
from ..status import is_internal
from .common import connect, say

_ABSENT = object()


def _parsed(text: str, what: str, as_json: bool) -> Any:
    try:
        return json.loads(text) if as_json else text
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"the {what} is not JSON ({error}); a string needs double quotes"
        ) from None


def _key(text: str, as_json: bool) -> Any:
    def frozen(key: Any) -> Any:
        return tuple(map(frozen, key)) if isinstance(key, list) else key

    return frozen(_parsed(text, "key", as_json))


def _no_such_key(cache: str, shown: str, is_json: bool) -> CacheStateError:
    hint = "" if is_json else "; for a key that is not a plain string, pass it as JSON, with --json"
    return CacheStateError(f"the cache {cache!r} has no key {shown}{hint}")


def get(options: Namespace) -> None:
    key = _key(options.key, options.json)
    with connect(options) as manager:
        cache = existing_cache(manager, options.cache)
        value = cache.get(key, _ABSENT)
    if value is _ABSENT:
        raise _no_such_key(cache.name, repr(key), options.json)
    if isinstance(value, bytes) and not options.json:
        sys.stdout.buffer.write(value)
        return
    is_text = isinstance(value, str) and not options.json
    text = str(value) if is_text else _as_json(value)
    sys.stdout.buffer.write(text.encode(errors="backslashreplace") + b"\n")


def put(options: Namespace) -> None:
    key, value = _key(options.key, options.json), _parsed(options.value, "value", options.json)
    with connect(options) as manager:
        cache = manager.get_cache(options.cache)
        if not isinstance(cache, Cache):
            raise CacheStateError(f"the cache {options.cache!r} is read-only")
        cache.put(key, value, options.lifespan)


def remove(options: Namespace) -> None:
    named = [_key(text, options.json) for text in dict.fromkeys(options.keys)]
    with connect(options) as manager:
        cache = existing_cache(manager, options.cache)
        absent = [key for key in named if not cache.remove(key)]
    if absent:
        others = "; the others are removed" * (len(absent) < len(named))
        raise _no_such_key(cache.name, ", ".join(map(repr, absent)) + others, options.json)


def keys(options: Namespace) -> None:
    with connect(options) as manager:
        manager.gateway.refuse_restarts()
        for key in existing_cache(manager, options.cache):
            line = _as_json(key) if options.json else terminal_field(key)
            sys.stdout.buffer.write(line.encode(errors="backslashreplace") + b"\n")


def remove_cache(options: Namespace) -> None:
    with connect(options) as manager:
        manager.remove_cache(existing_cache(manager, options.cache).name)
    say(f"removed the cache {options.cache!r}")


def watch(options: Namespace) -> None:
    keys = [_key(text, options.json) for text in options.keys] or None
    with connect(options) as manager:
        cache = existing_cache(manager, options.cache)
        with cache.watch(keys, options.initial) as events:
            say(f"watching the cache {cache.name!r}")
            while True:
                sys.stdout.buffer.write(
                    _next_line(events).encode(errors="backslashreplace") + b"\n"
                )
                sys.stdout.buffer.flush()


def _as_json(value: Any) -> str:
    try:
        return json.dumps(jsonable(value), ensure_ascii=False)
    except (ValueError, RecursionError) as error:  # an int of thousands of digits, or a cycle
        raise UnsupportedValueError(f"it cannot be shown as JSON: {error}") from None


def _next_line(events: Watch) -> str:
    """One value that cannot be shown does not end the watch."""
    shown: dict[str, str] = {}
    try:
        event = events.get()
        shown["kind"] = _as_json(event.kind)
        if event.kind != "clear":
            shown["key"] = _as_json(event.key)
        if event.kind == "put":
            shown["value"] = _as_json(event.value)
    except (UnsupportedValueError, JobError) as error:
        shown["error"] = _as_json(str(error))
    return "{" + ", ".join(f'"{name}": {text}' for name, text in shown.items()) + "}"


def _caches_with_entries(manager: CacheManager) -> list[str]:
    names = []
    for name, info in sorted(manager.gateway.describe().caches.items()):
        if info.is_staging or is_internal(name):
            continue
        try:
            if len(Cache(manager.gateway, name, info.layout.segment_count)):
                names.append(name)
        except (DataLostError, UnavailableError):  # which is not to be empty
            names.append(name)
        except NoSuchCacheError:
            continue
    return names


def dump(options: Namespace) -> None:
    path = Path(options.file)
    if options.file == "-" and sys.stdout.isatty():
        raise ConfigError("a dump is not text; name a file for it")
    if options.file != "-" and path.exists() and not (options.overwrite and path.is_file()):
        remedy = ", or pass --overwrite" if path.is_file() else ", or - for stdout"
        raise InputError(f"{path} exists already; name another file{remedy}")
    with connect(options) as manager, contextlib.closing(Bar(sys.stderr.isatty())) as bar:
        manager.gateway.refuse_restarts()
        caches = _to_dump(manager, options)
        total = sum(map(len, caches))

        def on_progress(done: int) -> None:
            bar.show("dump", done, total)

        write = functools.partial(write_dump, caches[0], on_progress)
        if options.all:
            write = functools.partial(write_all, caches, on_progress)
        count = write(sys.stdout.buffer) if options.file == "-" else save_dump(write, path)
    what = f"{len(caches)} caches" if len(caches) > 1 else f"the cache {caches[0].name!r}"
    say(f"saved {count:,} entries of {what}")


def _to_dump(manager: CacheManager, options: Namespace) -> list[CacheReader]:
    if options.all:
        infos = sorted(manager.gateway.describe().caches.items())
        if names := [name for name, info in infos if not (info.is_staging or is_internal(name))]:
            return [existing_cache(manager, name).pinned() for name in names]
    cache = existing_cache(manager, options.cache).pinned()
    if not len(cache) and options.cache is None and (others := _caches_with_entries(manager)):
        raise CacheStateError(
            f"the default cache {cache.name!r} is empty; pass --all, "
            f"or --cache with one of: {', '.join(others)}"
        )
    return [cache]
