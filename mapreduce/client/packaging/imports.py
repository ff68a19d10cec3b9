"""Which modules some code may import or configure, and where they are."""

import dis
import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from types import CodeType

from ...shipping.inheritance import REGISTRARS

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_SETTINGS = REGISTRARS | {"rcParams"}


def absolute_name(module: str | None, level: int, package: str) -> str:
    within = package.rsplit(".", level - 1)[0] if level else ""
    return ".".join(filter(None, [within, module]))


def imports_in(code: CodeType, package: str) -> Iterator[str]:
    """The modules that this code may import, wherever in it the statement stands."""
    if _IMPORT_NAME in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opcode == _IMPORT_NAME:
                level, names = steps[index - 2].argval, steps[index - 1].argval or ()
                module = absolute_name(step.argval, level, package)
                yield from [module, *(f"{module}.{name}" for name in names)]
    if "import_module" in code.co_names or "__import__" in code.co_names:
        yield from (constant for constant in code.co_consts if isinstance(constant, str))


def settings_in(code: CodeType) -> Iterator[str]:
    """Names by which libraries are configured, as in `pandas.options.mode.copy_on_write = True`."""
    yield from (name for name in code.co_names if name.startswith("set_") or name in _SETTINGS)
    if "options" in code.co_names:
        is_in_options = False
        for step in dis.get_instructions(code):
            if step.opname == "STORE_ATTR" and is_in_options:
                yield "options"
            if step.opname not in ("LOAD_ATTR", "EXTENDED_ARG"):
                is_in_options = False
            is_in_options |= step.opname == "LOAD_ATTR" and step.argval == "options"


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def imports_and_settings(source: bytes, package: str) -> tuple[list[str], list[str]]:
    try:
        parts = list(nested_code(compile(source, "<module>", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):  # the worker will say so, if the job gets that far
        return [], []
    imports = {name for part in parts for name in imports_in(part, package)}
    return sorted(imports), sorted({name for part in parts for name in settings_in(part)})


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
