"""Finds the user's own modules, which other hosts lack. Installed packages do not travel."""

import dis
import functools
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

import msgspec

from ...transport.errors import LimitError
from ..worker.modules import Bundle

MAX_BUNDLE_BYTES = 64 << 20
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_NEVER_SENT = frozenset({"gridnode", "__main__", "__mp_main__", "sitecustomize", "usercustomize"})


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep


@functools.lru_cache(maxsize=1 << 16)
def _is_own(name: str, file: str) -> bool:
    return (
        file.endswith(".py")
        and name.partition(".")[0] not in _NEVER_SENT
        and not file.startswith(_standard_library())
        and {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    )


def _imports(code: CodeType, package: str) -> Iterator[str]:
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
def _source_imports(source: bytes, package: str) -> frozenset[str]:
    try:
        code = compile(source, "<module>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # the worker will say so, if the job gets that far
        return frozenset()
    return frozenset(name for part in _nested(code) for name in _imports(part, package))


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    """Without importing anything, so that none of the user's code runs."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent, _, last = name.rpartition(".")
    if not last.isidentifier() or name in sys.stdlib_module_names:
        return None
    if not parent:
        return importlib.util.find_spec(name)
    spec = _find(parent)
    if spec is None or not spec.submodule_search_locations:
        return None
    # By its last name alone: a namespace package would want its parent to have been imported.
    return importlib.machinery.PathFinder.find_spec(last, list(spec.submodule_search_locations))


def _loaded_own_modules() -> list[str]:
    # Cached values may be instances of their classes, so they go even if the job names none.
    return [
        name
        for name, module in sys.modules.copy().items()
        if type(file := getattr(module, "__dict__", {}).get("__file__")) is str
        and _is_own(name, file)
    ]


def bundle_modules(code_objects: Iterable[CodeType]) -> bytes | None:
    pending = _loaded_own_modules()
    pending += [name for code in code_objects for name in _imports(code, "")]
    bundle: Bundle = {}
    seen, size = set(), 0
    while pending:
        name = pending.pop()
        if name in seen or name.partition(".")[0] in sys.stdlib_module_names:
            continue
        seen.add(name)
        pending += [name.rpartition(".")[0]] if "." in name else []
        spec = _find(name)
        if (
            spec is None
            or not _is_own(name, spec.origin or "")
            or not os.path.isfile(spec.origin or "")
        ):
            continue
        source = Path(spec.origin or "").read_bytes()
        is_package = spec.submodule_search_locations is not None
        bundle[name] = os.fsencode(spec.origin or ""), source, is_package
        pending += _source_imports(source, name if is_package else name.rpartition(".")[0])
        size += len(source)
        if size > MAX_BUNDLE_BYTES:
            raise LimitError("the job's own modules are past 64 MiB; install them on the nodes")
    for name in list(bundle):
        while name := name.rpartition(".")[0]:
            bundle.setdefault(name, (b"", b"", True))  # a folder without an __init__.py
    return msgspec.msgpack.encode(bundle, order="sorted") if bundle else None
