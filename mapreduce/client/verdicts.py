"""Tells a job's master how it has ended for its caller, whose collator or disk may yet fail."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from ...transport.errors import GridError, JobCancelledError, JobError, NoClusterError, printable
from ..failures import summary_of
from ..grid import Gateway
from ..messages.status import Verdict

_PATIENCE_S = 0.5


class Submitted(NamedTuple):
    gateway: Gateway
    job: str
    is_answered: bool  # if not, its link is broken, and its node may be frozen


_held_back: ContextVar[list[Submitted] | None] = ContextVar("gridnode verdicts", default=None)


def conclude(submitted: Submitted, error: BaseException | None) -> None:
    held = _held_back.get()
    while held:  # it was not the last
        _tell(held.pop(), None)
    if error is None and held is not None:
        held.append(submitted)
    else:
        _tell(submitted, error)


def abandon(submitted: Submitted) -> None:
    _tell(submitted, JobError("its caller has lost touch with its master, and has started it anew"))


@contextlib.contextmanager
def delivering() -> Iterator[None]:
    """The last job within it has succeeded only if all of it does."""
    token, failure = _held_back.set(held := list[Submitted]()), None
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        _held_back.reset(token)
        for submitted in held:
            _tell(submitted, failure)


def _verdict(job: str, error: BaseException | None) -> Verdict:
    if error is None or isinstance(error, BrokenPipeError):  # as `head` has had all it wanted
        return Verdict(job, "succeeded")
    if isinstance(error, KeyboardInterrupt | JobCancelledError):
        return Verdict(job, "cancelled", "by its caller")
    text = printable(str(error)) if isinstance(error, GridError) else summary_of(error)
    return Verdict(job, "failed", text)


def _tell(submitted: Submitted, error: BaseException | None) -> None:
    verdict = _verdict(submitted.job, error)

    def send() -> None:
        with contextlib.suppress(GridError):
            submitted.gateway.ask(verdict)

    if submitted.is_answered:
        send()
    elif not isinstance(error, NoClusterError):
        thread = threading.Thread(target=send, name="gridnode verdict", daemon=True)
        thread.start()
        thread.join(_PATIENCE_S)
