"""Names that are imported on first use, or never."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from .forks import between_forks


def lazy_names(
    package: str, **modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`, given the module of each name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with between_forks:  # or a child might find it half imported
            return getattr(importlib.import_module(modules[name], package), name)

    return find, lambda: sorted([*vars(sys.modules[package]), *modules])


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """It imports nothing, and another thread may be halfway through that module."""
    known = getattr(sys.modules.get(module), "__dict__", {})
    return any(name in known and isinstance(value, known[name]) for name in classes)
