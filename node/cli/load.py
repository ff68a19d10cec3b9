"""`gridnode load`: text files into a cache, one entry for each line."""

import codecs
import os
import secrets
import stat
from argparse import Namespace
from collections.abc import Iterator

from ...mapreduce.engine.master import check_filled
from ...membership.catalog import BeginLoad, EndLoad
from ...transport.errors import CacheStateError, ConfigError, InputError, printable
from ...transport.records import MAX_VALUE_BYTES
from ..client.cache import Cache
from ..client.manager import CacheManager
from .common import connect, say

_OTHER_BOMS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE


def read_lines(path: str, encoding: str) -> Iterator[tuple[tuple[str, int], str]]:
    """Each line without its end, keyed by the path and its offset in bytes."""
    try:
        with open(path, "rb") as file:
            offset = number = 0
            while raw := file.readline(MAX_VALUE_BYTES + 1):
                number += 1
                if len(raw) > MAX_VALUE_BYTES:
                    raise InputError(f"{path}, line {number}: a line may be 64 MiB at most")
                if not offset and raw.startswith(_OTHER_BOMS):
                    raise InputError(f"{path} is UTF-16 or UTF-32 text; save it as UTF-8")
                content = raw if offset else raw.removeprefix(codecs.BOM_UTF8)
                try:
                    line = content.removesuffix(b"\n").removesuffix(b"\r").decode(encoding)
                except UnicodeDecodeError as error:
                    where = f"{path}, line {number} (byte {offset + error.start})"
                    raise InputError(f"{where} is not {encoding}; name its --encoding") from None
                yield (path, offset), line
                offset += len(raw)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def checked_files(files: list[str], encoding: str) -> list[str]:
    """Read everything once before the cache is touched, so that a bad file changes nothing."""
    try:
        if b"a\r\n".decode(encoding, "replace") != "a\r\n":
            raise ConfigError(f"{encoding} ends lines unlike ASCII; save it as UTF-8")
    except LookupError:
        raise ConfigError(f"there is no text encoding {encoding!r}") from None
    paths = [os.path.realpath(file) for file in files]
    for file, path in zip(files, paths, strict=True):
        if not os.path.exists(file):
            raise InputError(f"there is no file {file}")
        if not stat.S_ISREG(os.stat(file).st_mode):
            raise InputError(f"{file} is a folder or a pipe; name plain files")
        for _ in read_lines(path, encoding):
            pass
    if len(set(paths)) < len(paths):
        raise InputError(f"{next(p for p in paths if paths.count(p) > 1)} is named twice")
    return paths


def fill(
    manager: CacheManager, name: str | None, paths: list[str], encoding: str, mode: str
) -> int:
    """Until it ends, which may be never, the cache is marked so that jobs refuse it."""
    gateway, name = manager.gateway, manager.get_cache(name).name
    if not isinstance(manager.get_cache(name), Cache):
        raise CacheStateError(f"the cache {name!r} is read-only")
    seen, labels = gateway.describe().caches[name], tuple(map(printable, paths))
    if mode != "replace":
        check_filled(name, seen)
        size = len(manager.get_cache(name))
        if size and mode != "append":
            raise CacheStateError(
                f"the cache {name!r} is not empty ({size:,} entries); pass --replace or --append"
            )
        if size and (again := sorted(set(labels) & set(seen.files))):
            raise CacheStateError(f"{again[0]} is in the cache {name!r} already; pass --replace")
    token = secrets.randbits(62) + 1
    gateway.command(BeginLoad(name, seen, token, labels, clear=mode == "replace"))
    info = gateway.describe().caches.get(name)
    if info is None or info.loading != token:
        raise CacheStateError(f"someone else is filling or has cleared the cache {name!r}")
    count = 0

    def entries() -> Iterator[tuple[tuple[str, int], str]]:
        nonlocal count
        for path in paths:
            for entry in read_lines(path, encoding):
                count += 1
                yield entry

    Cache(gateway, name, info.layout.segments, info.generation).put_all(entries())
    gateway.command(EndLoad(name, token))
    return count


def load(options: Namespace) -> None:
    paths = checked_files(options.files, options.encoding)
    mode = "replace" if options.replace else "append" if options.append else "new"
    with connect(options) as manager:
        count = fill(manager, options.cache, paths, options.encoding, mode)
        say(f"loaded {count:,} lines into the cache {manager.get_cache(options.cache).name!r}")
