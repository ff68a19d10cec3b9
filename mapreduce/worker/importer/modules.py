"""Imports the caller's own modules, each job from its own copy."""

import importlib.abc
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import msgspec

from ....transport.errors import JobError
from ...shipping.inheritance import Bundle, Module
from ...shipping.installed import file_of, is_in_python, is_own, top_of
from ...shipping.module_state import ModuleState
from .module_values import ModuleValues
from .presets import Presets
from .reads import Reads
from .settings import Settings, value_in
from .trees import Trees


@lru_cache(maxsize=1024)
def _compile(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


@lru_cache(maxsize=4)
def _read_bundle(path: str | None) -> Bundle:
    return msgspec.msgpack.decode(Path(path).read_bytes(), type=Bundle) if path else Bundle()


def _is_none(label: str) -> bool:
    top, _, rest = label.partition(".")
    return top in sys.modules and value_in(sys.modules[top], rest) is None


class _Loader(SourceFileLoader):
    """Runs the source as it was when the job began. Data files are read from beside `path`."""

    def __init__(self, name: str, path: str, module: Module, modules: "JobModules") -> None:
        super().__init__(name, path)
        self._module, self._modules = module, modules

    def get_code(self, fullname: str) -> CodeType:
        return _compile(self._module.source or b"", os.fsdecode(self._module.file))

    def exec_module(self, module: ModuleType) -> None:
        self._modules.execute(
            module, self._module, lambda: SourceFileLoader.exec_module(self, module)
        )


class JobModules(importlib.abc.MetaPathFinder):
    """Between `enter` and `leave`, `sys.modules` has this job's modules, and no other job's."""

    def __init__(self, bundle: str | None, trees: str | None, state: ModuleState) -> None:
        self._loaded: dict[str, Any] = {"__main__": ModuleType("__main__")}
        self.on_import: Callable[[ModuleType, Module], None] = lambda module, bundled: None
        self.around_import: Callable[[], AbstractContextManager[Any]] = nullcontext
        self.around_repeat: Callable[[], AbstractContextManager[Any]] = nullcontext
        self._is_stuck = False
        self._usual_path: list[str] = []
        self._modules = _read_bundle(bundle).modules
        self._trees = Trees(_read_bundle(bundle).trees, trees)
        self._values = ModuleValues(state, self._trees.locate)
        self._is_wary = self._values.needs_substitutes
        self._reads = Reads(self._is_wary)
        self._presets = Presets(state, self._values.on_this_host)
        self._settings = Settings(state, self._reads, self._presets.given)
        self._set_aside: dict[str, Any] = {}
        self._known: set[str] = set()
        self._finished: list[ModuleType] = []
        self._in_caller, self._is_repeating = state.variables.keys(), False

    @property
    def names(self) -> set[str]:
        return self._modules.keys() | self._loaded.keys()

    def enter(self) -> None:
        names = self.names
        self._set_aside = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.modules.update(self._loaded)
        self._known, self._usual_path = set(sys.modules), sys.path.copy()
        sys.meta_path.insert(0, self)

    def cannot_be_unloaded(self) -> bool:
        if len(sys.modules) != len(self._known):
            self._sort_out_new()
        return self._is_stuck

    def _sort_out_new(self) -> None:
        new = sys.modules.keys() - self._known
        self._known |= new
        self._loaded |= {name: sys.modules[name] for name in new if self._is_jobs(name)}

    def leave(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._sort_out_new()
        self._loaded = {name: sys.modules.pop(name) for name in self._loaded if name in sys.modules}
        sys.modules.update(self._set_aside)

    def _is_jobs(self, name: str) -> bool:
        """Whether a new module is the job's. It may have come from anywhere on its `sys.path`."""
        file = file_of(sys.modules[name])
        if name in self._modules or (file and is_own(name, file)):
            # The system loads a compiled file once, whatever becomes of it.
            self._is_stuck |= file.endswith(tuple(EXTENSION_SUFFIXES))
            return True
        if not file:  # a folder without an __init__.py, if anything
            spec = getattr(sys.modules[name], "__spec__", None)
            folders = list(getattr(spec, "submodule_search_locations", None) or ())
            return bool(folders) and all(is_own(name, f"{each}/__init__.py") for each in folders)
        is_foreign = (
            not is_in_python(file) and os.path.dirname(top_of(name, file)) not in self._usual_path
        )
        is_within_own = name.partition(".")[0] in self._modules
        self._is_stuck |= is_within_own or (is_foreign and not name.startswith("gridnode"))
        return False

    def explain(self, error: BaseException) -> None:
        """Notes the variables that the error may be about: None here, and open in the caller."""
        frames = traceback.walk_tb(error.__traceback__)
        own = [frame for frame, _ in frames if frame.f_globals.get("__name__") in self._modules]
        named = {name for frame in own for name in frame.f_code.co_names}
        is_about_none = isinstance(error, AttributeError | TypeError) and "NoneType" in str(error)
        labels = [
            label
            for label in self._values.left_unset
            if (is_about_none or label.rpartition(".")[2] in named) and _is_none(label)
        ]
        if labels:
            error.add_note(
                f"What you have opened cannot travel, so the worker has None for "
                f"{', '.join(labels)}; call the function that opens it in `setup`."
            )

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (module := self._modules.get(fullname)) is None:
            return None
        file = os.fsdecode(self._trees.locate(module.file))
        folders = [os.path.dirname(file)] if module.is_package else None
        if module.is_namespace and folders:  # other parts of it may be installed here
            others = PathFinder.find_spec(fullname, path)
            folders += (others and others.submodule_search_locations) or []
        loader = None if module.source is None else _Loader(fullname, file, module, self)
        return importlib.util.spec_from_file_location(
            fullname, file, loader=loader, submodule_search_locations=folders
        )

    @contextmanager
    def _repeating(self, name: str) -> Iterator[None]:
        """An import that the caller has run too must not undo or double what it has done since."""
        if self._is_repeating or name not in self._in_caller:
            yield
            return
        self._is_repeating = True
        try:
            with self._values.patches.shielded(), self.around_repeat():
                yield
        finally:
            self._is_repeating = False

    def execute(self, module: ModuleType, bundled: Module, run: Callable[[], None]) -> None:
        """Values are set once the imports that the caller ran too are over, as it set them after.

        An import that it has not run would have found them set, so none waits for that one.
        """
        self.on_import(module, bundled)
        is_first_repeat = not self._is_repeating and module.__name__ in self._in_caller
        blank = vars(module).copy()
        try:
            self._run(module, run)
        except (Exception, SystemExit):
            if not is_first_repeat or not (settings := self._settings_missed()):
                raise
            vars(module).clear()
            vars(module).update(blank)
            self._run_again(module, run, settings)
        self._set_values(self._is_wary)
        if is_first_repeat:
            self._values.substitutes.review(self._settings.read_around)

    def _run(self, module: ModuleType, run: Callable[[], None]) -> None:
        is_watched = self._is_repeating or module.__name__ in self._in_caller
        watching = self._reads.importing(module) if is_watched else nullcontext()
        with (
            self._repeating(module.__name__),
            self.around_import(),
            watching,
            self._presets.importing(module),
        ):
            run()
        self._finished.append(module)
        if self._is_wary:
            self._values.substitutes.note_made(module)

    def _settings_missed(self) -> list[str]:
        """By an import that has failed here, and not in the caller. They are set on return."""
        failed = self._reads.failed
        self._set_values(notes_changes=True)
        return self._settings.read_by(failed) or self._settings.within_reach_of(failed)

    def _run_again(self, module: ModuleType, run: Callable[[], None], settings: list[str]) -> None:
        try:
            self._run(module, run)
        except ModuleNotFoundError:  # which has its own advice
            raise
        except (Exception, SystemExit) as error:
            raise JobError(
                f"the import of {self._reads.failed} fails in the worker ({error!r}), which cannot "
                f"know what {', '.join(settings)} held when you imported it; use that on demand, "
                "or in `setup`"
            ) from error

    def _set_values(self, notes_changes: bool) -> None:
        if self._is_repeating:
            return
        for each in self._finished if notes_changes else ():
            self._settings.note_defaults(each)
        while self._finished:
            each = self._finished.pop(0)
            name = each.__name__
            libraries = [n for n in self._modules[name].imports if n not in self._modules]
            self._values.apply(each, libraries, self._settings.read_by(name))
            self._settings.note_changes(each)
            self.on_import(each, self._modules[name])
