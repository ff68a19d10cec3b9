"""What several commands need."""

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ...transport.errors import ConfigError
from ..client.manager import CacheManager
from ..config.loading import load_config
from ..config.model import Config, with_persistence
from ..config.values import size


def config_of(options: Namespace) -> Config:
    config = load_config(options.config, options.properties)
    config = with_persistence(config, options.data_dir, options.no_persistence)
    return replace(config, log_format=options.log_format or config.log_format)


def connect(options: Namespace) -> CacheManager:
    return CacheManager.connect(config_of(options), options.node)


def size_option(flag: str, given: str | None) -> int | None:
    try:
        return None if given is None else size("1")(given)
    except ValueError as error:
        raise ConfigError(f"{flag}: expected {error}, not {given!r}") from None


def input_options(options: Namespace) -> dict[str, Any]:
    return {
        "format": options.format,
        "encoding": options.encoding,
        "delimiter": {"\\t": "\t", "tab": "\t"}.get(options.delimiter, options.delimiter),
        "split_size": size_option("--split-size", options.split_size),
        "skip_lines": options.skip_lines,
        "columns": options.columns,
        "quotes": not options.no_quotes,
        "types": options.types,
        "decimal": options.decimal,
        "thousands": options.thousands,
        "date_format": options.date_format,
    }


def say(text: str) -> None:
    """Only results go to stdout."""
    print(text, file=sys.stderr)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the heading. Numbers stand to the right."""
    cells = [
        ["?" if v is None else f"{v:,}" if type(v) is int else str(v) for v in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(value) is int for value in column) for column in zip(*rows, strict=True)]
    for row in cells:
        columns = zip(row, widths, numeric, strict=True)
        print("  ".join(c.rjust(w) if n else c.ljust(w) for c, w, n in columns).rstrip())


def show_bytes(count: int | None) -> str:
    if count is None:
        return "?"
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def show_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
