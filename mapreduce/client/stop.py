"""What may stop a caller's work, and from when on nothing may."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator

from ...transport.errors import GridError, LinkError, OutcomeUnknownError
from ...transport.wire.blocking import BlockingLink

_INSISTS_AFTER_S = 1.0  # a Ctrl-C that comes sooner after the first is only its echo


class Stop:
    """Ends a run from another thread, by closing its link: the master then stops every node."""

    def __init__(self) -> None:
        self.reason: GridError | None = None
        self._link: BlockingLink | None = None
        self._turn = threading.Lock()
        self._is_held = self._is_catching = False
        self._interrupted_at: float | None = None

    def __call__(self, reason: GridError) -> None:
        with self._turn:
            self.reason = self.reason or reason
            if self._link is not None and not self._is_held:
                self._link.interrupt()

    def check(self) -> None:
        if self.reason is not None and not self._is_held:
            raise self.reason from None

    @contextlib.contextmanager
    def watching(self, link: BlockingLink) -> Iterator[None]:
        with self._turn:
            self.check()
            self._link = link
        try:
            yield
        except LinkError:
            self.check()
            raise
        finally:
            with self._turn:
                self._link = None
        self.check()

    @contextlib.contextmanager
    def all_or_nothing(self, what: str) -> Iterator[None]:
        """Around the whole of a change that calls `hold` just before it takes effect."""
        try:
            yield
            if self._interrupted_at is not None:
                print(f"gridnode: Ctrl-C came too late to stop {what}", file=sys.stderr)
        except KeyboardInterrupt as error:
            if self._is_held:
                raise OutcomeUnknownError(f"{what} may or may not have taken effect") from error
            raise
        finally:
            self._let_interrupts_through()

    def hold(self) -> None:
        """From here on, a timeout or Ctrl-C would report as undone what may be done."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._is_catching = True
            signal.signal(signal.SIGINT, self._on_interrupt)
        with self._turn:
            self.check()
            self._is_held = True

    def release(self) -> None:
        """The change has not taken effect, so what was held back may stop the work now."""
        self._is_held = False
        self._let_interrupts_through()
        if self._interrupted_at is not None:
            raise KeyboardInterrupt
        self.check()

    def _on_interrupt(self, *_: object) -> None:
        if self._interrupted_at is None:
            self._interrupted_at = time.monotonic()
        elif time.monotonic() - self._interrupted_at > _INSISTS_AFTER_S:
            raise KeyboardInterrupt

    def _let_interrupts_through(self) -> None:
        if self._is_catching and signal.getsignal(signal.SIGINT) == self._on_interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self._is_catching = False
