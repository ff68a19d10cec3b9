"""Gives the job's code to a process that a task spawns, as a `multiprocessing.Pool` may."""

import decimal
import pickle
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import msgspec

from ...spec import MODULES, TREES, JobSpec
from .modules import JobModules
from .unpacking import load_pieces


class _MainName(str):
    """`multiprocessing` pickles the name of `__main__` for each child, before all else."""

    reduce: Callable[[], tuple[Any, ...]]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduce()


def become_main(of_script: dict[str, Any], job: JobSpec, paths: dict[str, str]) -> None:
    """So that pickle finds the script's functions and classes by name, here and in children."""
    name, main = _MainName("__main__"), sys.modules["__main__"]
    name.reduce = lambda: (_load_in_child, (msgspec.msgpack.encode(job), paths, sys.path))
    vars(main).update(of_script)
    main.__spec__ = ModuleSpec(name, None)


def _load_in_child(encoded: bytes, paths: dict[str, str], path: list[str]) -> str:
    job = msgspec.msgpack.decode(encoded, type=JobSpec)
    assert job.code.inheritance is not None
    sys.path[:] = path
    decimal.setcontext(pickle.loads(job.code.inheritance.decimal))
    JobModules(paths.get(MODULES), paths.get(TREES), job.code.inheritance.module_state).enter()
    become_main(load_pieces(job.code.pieces, job.code.buffers, paths).of_script, job, paths)
    return "__main__"  # which `multiprocessing` takes as nothing to import
