"""Gathers a job's results into a dict."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from ...transport.errors import JobError
from ...transport.host.forks import between_forks
from ..worker.chunks import load_chunk


@contextlib.contextmanager
def _gc_paused() -> Iterator[None]:
    """Decoding a result makes many objects and no garbage, so collecting is time lost."""
    with between_forks:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def add_chunk(results: dict[Any, Any], chunk: bytes) -> None:
    with _gc_paused():
        keys, _, values = load_chunk(chunk)
        results.update(zip(keys, values, strict=True))


def joined(parts: list[dict[Any, Any]]) -> dict[Any, Any]:
    """The partitions' results as one dict, which is the first of them."""
    if not parts:
        return {}
    expected = sum(map(len, parts))
    results = parts[0]
    for part in parts[1:]:
        results.update(part)
    if len(results) != expected:
        raise JobError("equal keys were reduced apart; does a reducer change its key?")
    return results
