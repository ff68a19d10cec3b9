"""Watches which variables of the job's other modules each import reads."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType
from typing import Any

from ....transport.encoding.values import ATOMS
from .plain_data import ABSENT

_variables_of = vars(ModuleType)["__dict__"].__get__  # `vars` would count as a read


@dataclass
class Read:
    value: Any  # as the import found it
    length: int | None = None
    is_filled: bool = False  # by that import
    is_copied: bool = False  # a constant, to a variable of the same name


class Reads:
    def __init__(self, is_thorough: bool) -> None:
        """Only tracing shows what a function reads in its own module, and that slows an import."""
        self.by_import: defaultdict[str, dict[tuple[str, str], Read]] = defaultdict(dict)
        self.failed = ""  # the import in which the latest exception began
        self._error: BaseException | None = None
        self._is_thorough = is_thorough
        self._imported: dict[str, ModuleType] = {}
        self._running: list[tuple[str, set[CodeType]]] = []
        self._watched: type[ModuleType] = ModuleType

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        name, tracer = module.__name__, sys.gettrace()
        if not self._running:
            self._watched = self._new_class()
            self._recast(ModuleType, self._watched)
            if self._is_thorough:
                sys.settrace(self._on_call)
        self._running.append((name, set()))
        try:
            yield
        except BaseException as error:
            if error is not self._error:
                self.failed, self._error = name, error
            raise
        else:
            self._finish(module)
        finally:
            self._running.pop()
            if not self._running:
                self._recast(self._watched, ModuleType)
                if self._is_thorough:
                    sys.settrace(tracer)

    def _finish(self, module: ModuleType) -> None:
        for (_, name), read in self.by_import[module.__name__].items():
            read.is_filled = read.length is not None and len(read.value) > read.length
            read.is_copied = (
                type(read.value) in ATOMS and vars(module).get(name, ABSENT) is read.value
            )
        self._imported[module.__name__] = module
        if type(module) is ModuleType:
            module.__class__ = self._watched

    def around(self, name: str) -> list[str]:
        """The imports that have had to do with a module."""
        others = (
            each for each, reads in self.by_import.items() if any(name == m for m, _ in reads)
        )
        return [name, *others]

    def _recast(self, old: type[ModuleType], new: type[ModuleType]) -> None:
        for module in self._imported.values():
            if type(module) is old:
                ModuleType.__setattr__(module, "__class__", new)

    def _new_class(self) -> type[ModuleType]:
        reads = self

        class Watched(ModuleType):
            def __getattribute__(self, name: str) -> Any:
                if name[:2] != "__":
                    reads._note(_variables_of(self), name)
                elif name == "__dict__" and reads._is_jobs(sys._getframe(1)):
                    for each in list(_variables_of(self)):
                        reads._note(_variables_of(self), each)
                return super().__getattribute__(name)

            def __setattr__(self, name: str, value: Any) -> None:
                reads._note(_variables_of(self), "")  # no variable, but it has had a hand in it
                super().__setattr__(name, value)

        return Watched

    def _is_jobs(self, frame: FrameType) -> bool:
        name = frame.f_globals.get("__name__")
        return name in self._imported or any(name == each for each, _ in self._running)

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> None:
        is_of_another = frame.f_globals.get("__name__") in self._imported and self._running
        if is_of_another and frame.f_code not in (seen := self._running[-1][1]):
            seen.add(frame.f_code)
            for name in frame.f_code.co_names:
                self._note(frame.f_globals, name)

    def _note(self, variables: dict[str, Any], name: str) -> None:
        for importer, _ in self._running[-1:]:
            reads, value = self.by_import[importer], variables.get(name, ABSENT)
            length = len(value) if type(value) in (dict, list) else None
            reads.setdefault((variables["__name__"], name), Read(value, length))
            # A setting may be an attribute of its class, or of a base.
            for cls in (value if issubclass(type(value), type) else type(value)).__mro__:
                if cls.__module__ in self._imported:
                    reads.setdefault((cls.__module__, cls.__name__), Read(cls))
