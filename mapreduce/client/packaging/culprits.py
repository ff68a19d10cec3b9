"""Which variable keeps a job's code from being pickled."""

import contextlib
import io
from types import FunctionType
from typing import Any

from ....transport.encoding.values import CodePickler


class _Tracer(CodePickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.functions: list[FunctionType] = []  # that go by value, and so with their variables

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if type(obj) is FunctionType and reduced is not NotImplemented:
            self.functions.append(obj)
        return reduced

    def can_pickle(self, value: Any) -> bool:
        try:
            self.dump(value)
        except Exception:
            return False
        return True


def _variables(function: FunctionType) -> dict[str, Any]:
    code, scope = function.__code__, function.__globals__
    variables = {name: scope[name] for name in code.co_names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def culprits_in(code: Any) -> list[str]:
    """A sentence on the first that is found, if any."""
    tracer = _Tracer()
    tracer.can_pickle(code)
    for function in reversed(tracer.functions):
        for name, value in _variables(function).items():
            if not isinstance(value, FunctionType) and not _Tracer().can_pickle(value):
                remedy = "reach it through its module, or make it in `setup`"
                return [f"{function.__qualname__} uses it through `{name}`: {remedy}"]
    return []
