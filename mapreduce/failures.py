"""An exception in a job's code: as a worker describes it, and as people get to see it."""

import contextlib
import traceback
from collections.abc import Iterable
from pathlib import Path

from ..transport.encoding.values import dump_value, load_value
from ..transport.errors import (
    GridError,
    InputError,
    JobError,
    UnsupportedKeyError,
    UnsupportedValueError,
    printable,
)
from .messages.tasks import ErrorKind, Frame, Raised, TaskRaised

_ROOT = Path(__file__).parents[1]
_OWN_CODE = tuple(f"{_ROOT}/{name}" for name in ("mapreduce/", "transport/", "node/worker.py"))
_EXAMPLES = f"{_ROOT}/mapreduce/examples/"
_MAX_PICKLED_BYTES = 1 << 20
_MAX_FRAMES = 50
_MAX_CAUSES = 8


class TaskError(Exception):
    """Carries what a job's code raised to where it is reported. Users never see this class."""

    def __init__(self, raised: TaskRaised) -> None:
        super().__init__(raised)
        self.raised = raised


def cannot_spill(node_name: str, folder: object, error: OSError) -> JobError:
    return JobError(f"node {node_name} cannot spill to {folder}: {error.strerror}")


def summary_of(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()[:10_000]
    return printable(text.removeprefix(f"{JobError.__module__}.").removeprefix("JobError: "))


def is_own_code(file: str) -> bool:
    return file.startswith(_OWN_CODE) and not file.startswith(_EXAMPLES)


def users_frames(stack: Iterable[traceback.FrameSummary]) -> list[Frame]:
    frames = [
        Frame(printable(each.filename), each.lineno or 0, each.name, source_line(each.line or ""))
        for each in stack
        if not is_own_code(each.filename)
    ]
    return frames[-_MAX_FRAMES:]


def source_line(text: str) -> str:
    return printable(text.strip()[:300])


def _described(error: BaseException, relation: str) -> Raised:
    frames = users_frames(traceback.extract_tb(error.__traceback__))
    try:
        pickled = dump_value(error)
    except UnsupportedValueError:
        pickled = None
    small = pickled if pickled and len(pickled) < _MAX_PICKLED_BYTES else None
    return Raised(relation, summary_of(error), frames, small)


def _kind_of(error: BaseException) -> ErrorKind:
    if isinstance(error, UnsupportedKeyError):
        return "unsupported key"
    if isinstance(error, ModuleNotFoundError):
        return "missing module"
    return "other"


def _behind(error: BaseException) -> tuple[BaseException, str] | None:
    """The exception that led to this one, and how."""
    if error.__cause__ is not None:
        return error.__cause__, "cause"
    if error.__context__ is not None and not error.__suppress_context__:
        return error.__context__, "context"
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0], "member"
    return None


def describe(error: BaseException, node: str, component: str, key: str | None) -> TaskRaised:
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__  # Python wraps one that passes through a generator
    chain, seen = [_described(error, "")], [error]
    while len(chain) <= _MAX_CAUSES and (link := _behind(seen[-1])):
        earlier, relation = link
        if any(earlier is other for other in seen):
            break
        chain.append(_described(earlier, relation))
        seen.append(earlier)
    return TaskRaised(node, component, key, chain, _kind_of(error))


def _unpickled(raised: Raised) -> BaseException | None:
    with contextlib.suppress(UnsupportedValueError):
        if raised.pickled and isinstance(error := load_value(raised.pickled), BaseException):
            return error
    return None


def original_error(raised: TaskRaised) -> BaseException | None:
    """With its causes, which pickling leaves out. A node never calls this."""
    first = error = _unpickled(raised.chain[0])
    for link in raised.chain[1:]:
        if error is None or link.relation == "member":
            break
        earlier = _unpickled(link)
        setattr(error, f"__{link.relation}__", earlier)
        error = earlier
    return first


_RELATIONS = {"cause": "Caused by", "context": "While handling", "member": "The first of which is"}


def remote_traceback(raised: TaskRaised, has_sources: bool = True) -> str:
    """Only the caller `has_sources`: a node's host may have other files of the same names."""
    lines = []
    for link in raised.chain:
        if link.relation:
            lines.append(f"{_RELATIONS[link.relation]}: {link.summary}")
        if link.frames:
            lines.append(f"Traceback on node {raised.node} (most recent call last):")
        lines += stack_lines(link.frames, has_sources)
    return "\n".join(lines)


def stack_lines(frames: list[Frame], has_sources: bool = True) -> list[str]:
    lines = []
    for file, number, function, source in frames:
        lines.append(f'  File "{file}", line {number}, in {function}')
        if source and has_sources:
            lines.append(f"    {source}")
    return lines


def error_text(raised: TaskRaised, has_sources: bool = True) -> str:
    key = "" if raised.key is None else f" on the {raised.key_is} {raised.key}"
    text = f"the {raised.component} failed{key} on node {raised.node}: {raised.summary}"
    if raised.where:
        text += f"\nThe record is {raised.where}"
    if raised.kind == "missing module":
        text += f"\nInstall that package for the Python that runs node {raised.node}."
    return f"{text}\n{remote_traceback(raised, has_sources)}".strip()


def job_error(raised: TaskRaised) -> GridError:
    original = original_error(raised)
    if raised.component == "reader" and isinstance(original, InputError):
        return original
    error = JobError(error_text(raised))
    error.component = raised.component
    error.__cause__ = original
    return error
