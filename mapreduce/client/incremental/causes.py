"""All that could change what a stage makes of a split, apart from the split itself.

Each cause has a digest of its own, under the name by which a user is told that it has changed.
"""

import contextlib
import decimal
import os
import re
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from ....transport.encoding.values import token_of
from ....transport.version import release
from ...api import steps
from ...api.aggregates import Sum
from ...api.shapes import JobCode
from ...api.steps import StageCode
from ...shipping.inheritance import Bundle
from ...shipping.installed import is_in_python
from ...shipping.module_state import ModuleState
from ...shipping.numpy_errors import changed_numpy_errors
from ...shipping.packages import digest_of_file, files_in
from ...spec import Memoizing, MemoStage, SideFile, Stage
from ..packaging.modules import own_modules
from ..packaging.trees import files_of, read_file
from .fingerprints import Fingerprints, OpaqueError, variables_in

Causes = dict[str, bytes]

_MEMO_FORMAT = 1
ORDER = "the order of the parameters and side files"


class Circumstances(NamedTuple):
    """Of a job's functions."""

    side_files: list[SideFile]
    may_skip: bool
    bundle: Bundle | None = None  # these two as they travel, if the code does
    module_state: ModuleState | None = None


class StageCauses(NamedTuple):
    causes: Causes
    joined: list[int]  # the stages whose splits count too


class JobCauses:
    def __init__(self, code: JobCode, stages: list[Stage], around: Circumstances) -> None:
        self.obstacle = ""  # why no memo can be trusted
        self.by_stage: dict[int, StageCauses] = {}
        self._code, self._stages, self._around = code, stages, around
        # Of a module that is not in the bundle, a task tells if it has imported it.
        self._bundle = around.bundle or own_modules(frozenset(), is_private=True).bundle
        self._prints = Fingerprints(self._bundle.modules, is_shipped=around.bundle is not None)
        shared = {name: self._digest(name, value) for name, value in self._shared()}
        shared |= self._of_modules()
        of_script, met = self._prints.of_script, self._prints.met
        shared_classes, memo_stages, feeding = self._prints.classes, {}, set[int]()
        for number in (n for n, stage in enumerate(stages) if stage.source is not None):
            self._prints.classes, self._prints.of_script = shared_classes.copy(), of_script.copy()
            self._prints.met = met.copy()
            count, joined = self._reach(number)
            own = self._of_stream(number, count, joined) if code.stages else self._of_mapper()
            causes = {name: self._digest(name, value) for name, value in own}
            self.by_stage[number] = StageCauses(causes | self._of_script() | shared, joined)
            classes = sorted(self._prints.classes.values(), key=lambda cls: cls.__qualname__)
            memo_stages[number] = MemoStage(count, list(map(token_of, classes)))
            feeding.update([number, *joined])
        own_names, folders = list(self._bundle.modules), [tree.path for tree in self._bundle.trees]
        self.memoizing = Memoizing(
            memo_stages, sorted(feeding), own_names, folders, self._imports()
        )

    def _digest(self, name: str, value: Any, home: str = "") -> bytes:
        try:
            return self._prints.of(value, home, "" if home else name)
        except OpaqueError as error:
            self.obstacle = self.obstacle or f"{name} cannot be compared between runs ({error})"
            return b""

    def _of_script(self) -> Causes:
        """What the functions met so far have named, and what that names in turn."""
        causes, done = {}, set[str]()
        while new := sorted(self._prints.of_script.keys() - done):
            for name in new:
                value = self._prints.of_script[name]
                label = f"the {'function' if type(value) is FunctionType else 'variable'} {name}"
                causes[label] = self._digest(label, value)
            done.update(new)
        return causes

    def _imports(self) -> list[str]:
        """Even one that is missing counts, as code may do without it until it is installed."""
        bundled = self._bundle.modules
        named = self._prints.modules.union(*(module.imports for module in bundled.values()))
        tops = {name.partition(".")[0] for name in named} - sys.stdlib_module_names - set(bundled)
        return sorted(top for top in tops if top.isidentifier() and not top.startswith("__"))

    # Of all stages

    def _shared(self) -> Iterator[tuple[str, Any]]:
        code, around, context = self._code, self._around, decimal.getcontext().copy()
        context.clear_flags()
        yield "the version of Python", [sys.implementation.name, *sys.version_info]
        yield "the version of gridnode", [release(), _MEMO_FORMAT]
        yield "the runner", around.bundle is None
        yield "the decimal context", repr(context)
        yield "numpy.seterr", changed_numpy_errors()
        yield "the skipping of bad records", around.may_skip
        yield "setup", code.setup
        yield "which of your modules hide Python's", _hiding_pythons()
        yield ORDER, [list(code.params), [file.name for file in around.side_files]]
        for name, value in code.params.items():
            yield f"the parameter {name!r}", value
        for file in around.side_files:
            yield file.title, [file.digest, file.base_name, file.kind, file.origin]

    def _of_modules(self) -> Causes:
        """All of the user's own, as code may reach any by a computed name, or through a pickle."""
        causes, state = {}, self._around.module_state or ModuleState()
        for name, module in self._bundle.modules.items():
            source = module.source if module.source is not None else _compiled(module.file)
            causes[f"the module {name}"] = xxh3_128_digest(source)
            for variable, value in variables_in(
                getattr(sys.modules.get(name), "__dict__", {})
            ).items():
                label = f"the variable {name}.{variable}"
                causes[label] = self._digest(label, value, home=name)
        causes |= _of_package_files(self._bundle)
        sent = {name: sorted(variables) for name, variables in state.variables.items()}
        label = "what your modules' imports find"
        return causes | {label: self._digest(label, [sent, state.presets])}

    # Of one stage

    def _of_mapper(self) -> Iterator[tuple[str, Any]]:
        code = self._code
        sums_exactly = type(code.combiner) is Sum and type(code.reducer) is Sum
        yield "the mapper", code.mapper
        yield "the combiner", [code.combiner, code.counts_values, sums_exactly]
        yield "the reader", code.reader

    def _reach(self, number: int) -> tuple[int, list[int]]:
        """How many of a stage's steps come before its memos, and the stages that those join."""
        code, joined = self._code.stages, list[int]()
        for count, step in enumerate(code[number].steps if code else ()):
            if isinstance(step, steps.Join):
                side = self._upstream(self._stages[number].inputs[step.other].stages)
                # A limit may take other elements in each run, and all splits must meet the same.
                limits = steps.Head | steps.Top
                if any(isinstance(each, limits) for n in side for each in code[n].steps):
                    return count, joined
                joined += side
        return len(code[number].steps) if code else 0, joined

    def _upstream(self, numbers: Sequence[int]) -> list[int]:
        """With these themselves."""
        found, pending = set[int](), list(numbers)
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                pending += [n for exchange in self._stages[number].inputs for n in exchange.stages]
        return sorted(found)

    def _of_stream(self, number: int, count: int, joined: list[int]) -> Iterator[tuple[str, Any]]:
        code = self._code.stages[number]
        yield "the choice of columns", [code.read.columns, code.read.coded]
        yield "the reader", code.read.reader
        for place, step in enumerate(code.steps[:count], 1):
            kind = re.sub(r"^step | \(.*", "", step.label)
            yield f"step {place} ({kind})", _without_label(step)
        yield "the joined side", [self._whole(each, joined) for each in joined]

    def _whole(self, number: int, among: list[int]) -> Any:
        """Its inputs go by their places, as their numbers change with the rest of the plan."""
        code: StageCode = self._code.stages[number]
        inputs = [list(map(among.index, each.stages)) for each in self._stages[number].inputs]
        return [code.read, list(map(_without_label, code.steps)), code.sink, inputs]


def _without_label(step: steps.Step) -> Any:
    """The label has the user's line, which moves with any edit above it."""
    return [type(step), vars(step) | {"label": ""}]


def _of_package_files(bundle: Bundle) -> Causes:
    """Even those that do not travel, as a node may see the folder."""
    files: dict[str, bytes] = {}
    for zipped in files_of([tree for tree in bundle.trees if tree.witness is None], []).values():
        files |= {os.fsdecode(name): xxh3_128_digest(data) for name, (data, _) in zipped.items()}
    modules = {os.fsdecode(module.file) for module in bundle.modules.values()}
    for top in (os.fsdecode(tree.path) for tree in bundle.trees if tree.witness):
        others = (file for file in files_in(top) if file not in modules)
        files |= {file[len(os.path.dirname(top)) :]: digest_of_file(file) for file in others}
    return {f"the file {name.lstrip('/')!r}": digest for name, digest in files.items()}


def _hiding_pythons() -> list[str]:
    """The user's modules that have the name of one of Python's."""
    names = set[str]()
    for folder in (each for each in sys.path if isinstance(each, str) and not is_in_python(each)):
        with contextlib.suppress(OSError):
            found = os.listdir(folder or ".")
            names |= {n for n in found if n.endswith(".py") and n[:-3] in sys.stdlib_module_names}
    return sorted(names)


def _compiled(file: bytes) -> bytes:
    try:
        return read_file(os.fsdecode(file))
    except (OSError, KeyError):
        return b""
