"""A job as one process holds it. All of its code runs within `run`."""

import contextlib
import contextvars
import decimal
import functools
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ...transport.encoding.generators import reseed_process
from ...transport.encoding.values import ClassScope, enter_scope
from ...transport.errors import JobError
from ..api.context import Params, TaskContext, running
from ..shipping.inheritance import Module
from ..shipping.numpy_errors import set_numpy_errors
from ..spec import DEPTH_VARIABLE, MODULES, TREES, Plan
from .dependencies import Dependencies
from .environment import WorkerEnvironment
from .importer.modules import JobModules
from .importer.spawning import become_main
from .importer.unpacking import load_pieces
from .isolation import process_state
from .isolation.leftovers import is_librarys_setting
from .isolation.numeric_threads import limit_threads
from .isolation.randomness import Randomness

T = TypeVar("T")


class LoadedJob:
    """In the caller's own process, where the code is called as it is."""

    def __init__(
        self,
        plan: Plan,
        paths: dict[str, str],
        worker: WorkerEnvironment,
        variables: contextvars.Context,
        code: Any = None,
    ) -> None:
        self.plan, self.worker, self.code = plan, worker, code
        own = {file.name for file in plan.job.code.files if file.kind in ("modules", "value")}
        files = {name: Path(path) for name, path in paths.items() if name not in own}
        open_cache = functools.partial(worker.open_cache, plan.job)
        self.context = TaskContext(worker.node_name, files, plan.job.cache, open_cache)
        self.own_bytes = 0  # what its code and setup hold, which is no part of the budget
        self.broadcasts: tuple[Any, dict[int, Any]] = None, {}  # see `Task.once_for_the_stage`
        self._variables = variables  # with the contexts of decimal and numpy
        self._phases: list[str] = []
        self.dependencies = plan.job.memoizing and Dependencies(plan.job.memoizing)

    def run(self, work: Callable[[], T]) -> T:
        return self._variables.run(self._run, work)

    def _run(self, work: Callable[[], T]) -> T:
        self.context.counts.clear()
        with running(self.context):
            return work()

    def prepare(self, phase: str, note_component: Callable[[str], None]) -> None:
        """Before each task."""
        if self.dependencies:
            self.dependencies.note_path()
        if phase not in self._phases:
            before = self.worker.watchdog.resident_bytes()
            self._set_up(phase, note_component)
            self._phases.append(phase)
            self.own_bytes += max(0, self.worker.watchdog.resident_bytes() - before)

    def _set_up(self, phase: str, note_component: Callable[[str], None]) -> None:
        if phase != "call":
            note_component("setup")
            self.context.params = Params(self.code.params)
            for setup in self.code.hooks(phase, "setup"):
                setup(self.context)

    def explain(self, error: BaseException) -> None:
        """Adds what may have caused an error that the caller's process would not have had."""

    def clean_up(self) -> None:
        self.context.may_read_caches = True
        for phase in self._phases:
            if phase == "call":
                continue
            counts = self.context.counts.copy()
            for cleanup in self.code.hooks(phase, "cleanup"):
                with ending_forks():
                    cleanup(self.context)
            if self.plan.job.memoizing and phase != "reduce" and self.context.counts != counts:
                raise JobError(
                    "in an incremental job it cannot count, as it knows nothing of the splits "
                    "that are reused; count in the mapper"
                )


class ShippedJob(LoadedJob):
    """In a process that runs other jobs too, in turns. It starts clean, and like its caller.

    It runs only between `enter` and `leave`.
    """

    def __init__(
        self, plan: Plan, paths: dict[str, str], worker: WorkerEnvironment, threads: int
    ) -> None:
        super().__init__(plan, paths, worker, contextvars.copy_context())
        assert plan.job.code.inheritance is not None
        self._inheritance, self._paths, self._threads = plan.job.code.inheritance, paths, threads
        self._scope, self._randomness = ClassScope(), Randomness(self._is_jobs_module)
        state = self._inheritance.module_state
        self._modules = JobModules(paths.get(MODULES), paths.get(TREES), state)
        self._modules.on_import = self._on_import
        self._modules.around_import = self._randomness.undoing_seeds
        self._modules.around_repeat = self._keeping_settings
        self._modules_used = {"builtins", *self._inheritance.modules_used}
        self._settings_named = set(self._inheritance.settings_named)
        self._state: process_state.State | None = None
        self._outer, self._outer_scope = process_state.State(), self._scope

    def enter(self, outer: process_state.State) -> None:
        """`outer` is the state of the process now, to which `leave` goes back."""
        self._outer, self._outer_scope = outer, enter_scope(self._scope)
        self._modules.enter()
        process_state.switch(outer, self._state or outer)
        self._note_modules()

    def leave(self) -> None:
        self._modules.leave()
        self._state = process_state.capture()
        process_state.switch(self._state, self._outer)
        enter_scope(self._outer_scope)

    def explain(self, error: BaseException) -> None:
        self._modules.explain(error)

    def has_spoiled_process(self) -> bool:
        leftovers = self.worker.leftovers
        is_patched = leftovers.is_patched(self._modules_used - self._modules.names)
        return (
            self._modules.cannot_be_unloaded()
            or bool(self.dependencies and self.dependencies.is_outdated)
            or is_patched
            or is_librarys_setting(self._settings_named)
            or leftovers.has_users_thread()
        )

    def prepare(self, phase: str, note_component: Callable[[str], None]) -> None:
        if self.code is None:
            note_component("loading of the job's code")
            self._inherit()
        super().prepare(phase, note_component)
        self._randomness.before_task()

    def _inherit(self) -> None:
        inherited, job = self._inheritance, self.plan.job
        decimal.setcontext(pickle.loads(inherited.decimal))
        if logging.root.level != job.code.log_level:
            logging.root.setLevel(job.code.log_level)
        path = list(map(os.fsdecode, inherited.path))
        if inherited.folder is not None and inherited.environment is not None:
            os.chdir(inherited.folder)
            process_state.set_environment(inherited.environment)
            sys.argv[:] = map(os.fsdecode, inherited.arguments or ())
            sys.path[:] = dict.fromkeys([*path, *sys.path])
        else:
            sys.path[:] = dict.fromkeys([*sys.path, *path])
        # In the environment, so that it reaches a job that a subprocess starts as well.
        os.environ[DEPTH_VARIABLE] = str(job.depth + 1)
        if self._threads:
            limit_threads(self._threads)
        set_numpy_errors(inherited.numpy_errors)

    def _set_up(self, phase: str, note_component: Callable[[str], None]) -> None:
        if self.code is None:
            reseed_process()  # an earlier job may have seeded it
            code = self.plan.job.code
            self.code, generators, of_script = load_pieces(code.pieces, code.buffers, self._paths)
            self._randomness.add(generators)
            become_main(of_script, self.plan.job, self._paths)
            self._note_modules()
        self._randomness.before_setup()
        super()._set_up(phase, note_component)
        if phase == "call":
            return
        for holder in self.code.holders():
            self._randomness.add_those_in(holder)
        if self.code.hooks(phase, "setup"):
            for name in self._modules.names & sys.modules.keys():
                self._randomness.add_those_in(vars(sys.modules[name]))

    def _is_jobs_module(self, name: str) -> bool:
        return name == "__job__" or name in self._modules.names

    @contextlib.contextmanager
    def _keeping_settings(self) -> Iterator[None]:
        context, level = decimal.getcontext().copy(), logging.root.level
        is_private = self._inheritance.environment is not None
        of_process = (dict(os.environb), os.getcwdb()) if is_private else None
        yield
        decimal.setcontext(context)
        set_numpy_errors(self._inheritance.numpy_errors)
        logging.root.setLevel(level)
        if of_process is not None:
            variables, folder = of_process
            process_state.set_environment(variables)
            os.chdir(folder)

    def _on_import(self, module: ModuleType, bundled: Module) -> None:
        self._modules_used.update(bundled.imports)
        self._settings_named.update(bundled.settings_named)
        self._note_modules()
        self._randomness.add_those_in(vars(module))

    def _note_modules(self) -> None:
        self.worker.leftovers.note_modules(self._modules_used - self._modules.names)


@contextlib.contextmanager
def ending_forks() -> Iterator[None]:
    """A child that users' code has forked must not go on as if it were its parent."""
    pid, status = os.getpid(), 0
    try:
        yield
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise
    except BaseException:
        status = 1
        raise
    finally:
        if os.getpid() != pid:
            os._exit(status)
