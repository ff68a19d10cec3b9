"""One function call on the grid, as a job."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...transport.encoding.values import load_value
from ...transport.host.forks import between_forks
from ..failures import job_error, original_error, remote_traceback
from ..grid import Gateway
from ..messages.tasks import TaskRaised
from ..spec import Call, one_call
from .futures import fail_in_forks
from .packaging.package import Package
from .stop import Stop
from .submission import Submission, new_job

_MAX_CALLS_AT_ONCE = 256
_FEW_MEMBERS, _NESTING = 8, 2

Invocation = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]


def prepare_call(
    gateway: Gateway,
    call: Call,
    share: str,
    invocation: Invocation,
    stop: Stop,
    within: Sequence[Invocation] = (),
) -> Submission[bytearray]:
    """With its arguments as they are now. `within` are the users' own, if it stands for several."""
    users = within or [invocation]
    functions = [_without_arguments(function) for function, _, _ in users]
    arguments = [argument for each in users for argument in _arguments(*each)]
    package = Package(invocation, functions, gateway.is_private, arguments=arguments)
    title = getattr(users[0][0], "__name__", type(users[0][0]).__name__)
    job = new_job(title, one_call(call), package, share)
    return Submission(gateway, package, job, stop, bytearray, bytearray.extend)


def check_retries(retries: int) -> int:
    if not isinstance(retries, int) or retries < 0:
        raise ValueError(f"retries must be a whole number, zero or more, not {retries!r}")
    return retries


class CallThreads:
    """One for each call that is under way."""

    def __init__(self, at_once: int) -> None:
        self._at_once = min(at_once, _MAX_CALLS_AT_ONCE)
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process: a fork has no threads

    @property
    def pool(self) -> ThreadPoolExecutor:
        with between_forks:
            if os.getpid() not in self._pools:
                self._pools[os.getpid()] = ThreadPoolExecutor(self._at_once, "gridnode call")
            return self._pools[os.getpid()]

    def start(self, submission: Submission[bytearray], retries: int) -> Future[Any]:
        return fail_in_forks(self.pool.submit(result_of, submission, retries))


def result_of(submission: Submission[bytearray], retries: int) -> Any:
    parts, outcome = submission.run(restarts=retries)
    if not isinstance(outcome, TaskRaised):
        return load_value(memoryview(parts[0]))
    error = original_error(outcome)
    if not isinstance(error, Exception) or isinstance(error, ModuleNotFoundError):
        raise job_error(outcome)
    error.add_note(remote_traceback(outcome) or f"on node {outcome.node}")
    raise error


def _arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Any]:
    for argument in (*args, *kwargs.values()):
        yield from _with_members(argument, _NESTING)
    if isinstance(function, functools.partial):
        yield from _arguments(function.func, function.args, function.keywords)
    elif inspect.ismethod(function):
        yield function.__self__
    else:
        yield function


def _with_members(argument: Any, depth: int) -> Iterator[Any]:
    """The members first, as in `map(f, [(1, table), (2, table)])` only those are the same."""
    if depth and type(argument) in (tuple, list, dict) and len(argument) <= _FEW_MEMBERS:
        for member in argument.values() if type(argument) is dict else argument:
            if type(member) not in (int, float):
                yield from _with_members(member, depth - 1)
    yield argument


def _without_arguments(fn: Any) -> Any:
    """A generator that is passed to a function, or is part of its object, is left as it is."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    if inspect.ismethod(fn):
        return fn.__func__
    return fn if inspect.isroutine(fn) or inspect.isclass(fn) else type(fn)
