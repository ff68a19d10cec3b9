"""Lends each import the settings that it found in the caller, for as long as its own code runs.

They are taken back, as another import may have come before the caller changed them.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from ...shipping.module_state import ModuleState
from .patches import Patches
from .plain_data import ABSENT, DataPatcher
from .settings import fingerprint

Key = tuple[str, str]  # a module, and a variable of it


class _Loan(NamedTuple):
    old: Any
    new: Any
    fingerprint: int
    patches: Patches


class Presets:
    def __init__(self, state: ModuleState, on_this_host: Callable[[str], str]) -> None:
        self._state, self._on_this_host = state, on_this_host
        self.given: defaultdict[str, set[Key]] = defaultdict(set)  # to each import
        self._variables: dict[str, dict[str, Any]] = {}  # of the modules that are imported
        self._running: list[tuple[str, set[Key]]] = []  # each with those that it has overwritten
        self._loans: dict[Key, _Loan] = {}

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        name, variables, overwritten = module.__name__, vars(module), set[Key]()
        self._take_back()
        self._running.append((name, overwritten))
        try:
            self._lend()
            yield
            self._variables[name] = variables
        finally:
            self._take_back()
            self._running.pop()
            for outer, by_outer in self._running[-1:]:
                if name not in self._state.presets.get(outer, ()):  # it ran within that there too
                    by_outer |= overwritten
                self._lend()

    def _lend(self) -> None:
        importer, overwritten = self._running[-1]
        for module, settings in self._state.presets.get(importer, {}).items():
            for name, pickled in settings.items() if module in self._variables else ():
                if (module, name) not in overwritten:
                    self._loans[module, name] = self._set(module, name, pickled)
                    self.given[importer].add((module, name))

    def _set(self, module: str, name: str, pickled: bytes) -> _Loan:
        variables, patches = self._variables[module], Patches()
        old, patcher = variables.get(name, ABSENT), DataPatcher(patches, self._on_this_host)
        new = variables[name] = patcher.patch(old, pickle.loads(pickled))
        return _Loan(old, new, fingerprint(new), patches)

    def _take_back(self) -> None:
        while self._loans:
            (module, name), loan = self._loans.popitem()
            variables = self._variables[module]
            value = variables.get(name, ABSENT)
            if value is not loan.new or fingerprint(value) != loan.fingerprint:
                self._running[-1][1].add((module, name))
                continue
            loan.patches.undo()
            if loan.old is ABSENT:
                del variables[name]
            else:
                variables[name] = loan.old
