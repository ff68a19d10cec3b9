"""The source that a job runs, for its tracebacks. A node's host may have none, or another."""

import contextlib
import functools
import importlib.util
import linecache
import os
import sys
import warnings
from collections.abc import Iterable
from types import CodeType

from msgspec.structs import replace

from ...failures import source_line
from ...messages.tasks import Frame, TaskRaised
from ...shipping.inheritance import Bundle
from .imports import nested_code


def _script() -> str:
    return getattr(sys.modules["__main__"], "__file__", None) or ""


# Read early, as it may be edited while it runs.
_script_lines = linecache.getlines(_script())


@functools.cache
def _code_of_script() -> set[CodeType]:
    """To tell whether it was edited even before that."""
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return set(nested_code(compile("".join(_script_lines), "", "exec", dont_inherit=True)))
    return set()


class Sources:
    def __init__(self, by_value: Iterable[CodeType], bundle: Bundle) -> None:
        self._bundle, self._lines = bundle, dict[str, list[str]]()
        self._code = list(by_value)
        for file in {code.co_filename for code in self._code} - {_script()}:
            linecache.checkcache(file)
            self._lines[file] = linecache.getlines(file)

    def _lines_of(self, file: str) -> list[str] | None:
        for module in self._bundle.modules.values():
            if module.source and os.fsdecode(module.file) == file:
                with contextlib.suppress(SyntaxError, ValueError):
                    return importlib.util.decode_source(module.source).split("\n")
        if file == _script():
            is_as_it_ran = all(c in _code_of_script() for c in self._code if c.co_filename == file)
            return _script_lines if is_as_it_ran else []
        return self._lines.get(file)

    def in_frames(self, frames: list[Frame]) -> list[Frame]:
        """Any other file is the worker's own."""
        mended = []
        for frame in frames:
            if (lines := self._lines_of(frame.file)) is not None:
                frame = frame._replace(
                    source=source_line("".join(lines[frame.line - 1 : frame.line]))
                )
            mended.append(frame)
        return mended

    def in_error(self, raised: TaskRaised) -> TaskRaised:
        chain = [replace(link, frames=self.in_frames(link.frames)) for link in raised.chain]
        return replace(raised, chain=chain)
