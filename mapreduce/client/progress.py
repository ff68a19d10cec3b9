"""A progress bar on stderr."""

import sys
from typing import Any

_WIDTH = 72  # fixed, as some terminals report a size of zero


class Bar:
    """Does nothing unless it is enabled. A new phase starts it afresh."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._phase = ""
        self._bar: Any = None

    def show(self, phase: str, done: int, total: int) -> None:
        if not self._is_enabled:
            return
        if phase != self._phase or self._bar is None:
            from tqdm import tqdm

            self.close()
            shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
            self._phase = phase
            self._bar = tqdm(
                desc=phase,
                total=total,
                leave=False,
                file=sys.stderr,
                bar_format=shape,
                miniters=0,
                ncols=_WIDTH,
                nrows=_WIDTH,
            )
        self._bar.update(done - self._bar.n)

    def write(self, text: str) -> None:
        """Lines that must not run into the bar."""
        if self._bar is not None:
            self._bar.clear()
        sys.stderr.write(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
