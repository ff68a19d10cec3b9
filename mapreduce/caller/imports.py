"""Which modules some code may import, and where they are."""

import dis
import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from types import CodeType

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


def imports_in(code: CodeType, package: str) -> Iterator[str]:
    """The modules that this code may import, wherever in it the statement stands."""
    if _IMPORT_NAME in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opcode == _IMPORT_NAME:
                level, names = steps[index - 2].argval, steps[index - 1].argval or ()
                base = package.split(".")[: package.count(".") + 2 - level] if level else []
                module = ".".join(filter(None, [*base, step.argval]))
                yield from [module, *(f"{module}.{name}" for name in names)]
    if "import_module" in code.co_names or "__import__" in code.co_names:
        yield from (constant for constant in code.co_consts if isinstance(constant, str))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=4096)
def source_imports(source: bytes, package: str) -> frozenset[str]:
    try:
        code = compile(source, "<module>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # the worker will say so, if the job gets that far
        return frozenset()
    return frozenset(name for part in _nested(code) for name in imports_in(part, package))


def find_module(name: str) -> importlib.machinery.ModuleSpec | None:
    """Without importing anything, so that none of the user's code runs."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent, _, last = name.rpartition(".")
    if not last.isidentifier() or name in sys.stdlib_module_names:
        return None
    if not parent:
        return importlib.util.find_spec(name)
    spec = find_module(parent)
    if spec is None or not spec.submodule_search_locations:
        return None
    # By its last name alone: a namespace package would want its parent to have been imported.
    return importlib.machinery.PathFinder.find_spec(last, list(spec.submodule_search_locations))
