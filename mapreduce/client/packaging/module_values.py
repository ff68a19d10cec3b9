"""The variables of the caller's own modules, where an import alone might give other values."""

import abc
import enum
import functools
import sys
from collections.abc import Container, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from ....transport.encoding.decorated import is_dispatcher
from ....transport.encoding.values import ATOMS
from ....transport.errors import LimitError
from ...shipping.inheritance import Bundle
from ...shipping.module_state import (
    DELETED,
    MAPPINGS,
    ModuleState,
    Provenance,
    pickled_data,
)
from ...shipping.outlines import outline_of
from .choices import Choices
from .declarations import Declarations, Imported, Made, before_an_edit, declarations_in
from .import_order import Holdings, found_by
from .object_graph import ObjectGraph, Unsendable
from .setters import keyed_by_script, managed_by, script_sources, setters_in
from .undoings import AllUndoings

MAX_STATE_BYTES = 32 << 20
_ABSENT = object()


class _Import:
    """One import of one module. Its file may be edited later, and a job gets the new file."""

    def __init__(self, module: ModuleType, source: bytes) -> None:
        self.spec = module.__spec__
        earlier = before_an_edit(module)
        self._source = None if earlier else source
        self.declared: Declarations = earlier or declarations_in(source, module.__package__ or "")
        self.setters = setters_in(source)
        self._outline = outline_of(module)
        self._first_seen: dict[str, int] | None = None

    def values(
        self,
        module: ModuleType,
        source: bytes,
        graph: ObjectGraph,
        keyed: set[str],
        undoings: AllUndoings,
    ) -> dict[str, Any]:
        values, computed = {}, []
        is_edited = source != self._source
        for name, value in _variables(module, graph):
            declared = self.declared.of(name)
            if name in self.setters.left_behind:
                continue
            if is_dispatcher(value) and declared is Made.DECORATED and not is_edited:
                values[f"{name}.registry"] = dict(value.registry)
            if "." in name and declared is Made.NOWHERE:  # perhaps by a decorator or a metaclass
                declared = Made.DECORATED if type(value) is FunctionType else Made.OTHERWISE
            # Other variables may share it, so it must be paired even if it is as declared.
            is_shared = type(value) in (dict, list, set, tuple) and type(value) is type(declared)
            is_set_back = self._may_be_set_back(name, declared, undoings)
            if ((is_shared or is_set_back) and not is_edited) or not self._is_as_declared(
                name, value, declared, module, graph
            ):
                values[name] = value
                if isinstance(declared, Imported) or declared in (Made.OTHERWISE, Made.DECORATED):
                    computed.append(name)
        values |= self._unsendable(module, values, keyed | self.setters.keyed_by_process)
        if self._first_seen is None:
            self._first_seen = {name: _digest(values[name], graph.own_modules) for name in computed}
        if is_edited:
            # What the old file has computed must not override what the new one does.
            for name in values.keys() & self._first_seen.keys():
                if _digest(values[name], graph.own_modules) == self._first_seen[name]:
                    del values[name]
        return values

    def _may_be_set_back(self, name: str, declared: Any, undoings: AllUndoings) -> bool:
        last = name.rpartition(".")[2]
        set_here = self.setters.managed if "." in name else self.setters.rebound
        is_set = last in undoings.assigned or last in set_here
        if type(declared) in ATOMS:
            return is_set or undoings.computes_names
        return is_set and declared is Made.BY_DEF

    def _unsendable(
        self, module: ModuleType, values: dict[str, Any], keyed: set[str]
    ) -> dict[str, Unsendable]:
        found = {
            name: Unsendable("it is a class that was made after the import")
            for name in self.setters.rebound
            if _is_class_of(module, name, vars(module).get(name))
        }
        for name, value in values.items() if keyed else ():
            is_table = type(value) in (*MAPPINGS, set, frozenset)
            if is_table and name.rpartition(".")[2] in keyed:
                found[name] = Unsendable("`hash` and `id` differ in each process", value)
        return found

    def only_computes(self, name: str) -> bool:
        """That may be a scratch folder, say, which each process must have to itself."""
        declared = self.declared.of(name)
        is_computed = declared is Made.OTHERWISE or isinstance(declared, Imported)
        return is_computed and name not in self.setters.rebound

    def is_plainly_declared(self, name: str, found: bytes, value: Any) -> bool:
        """Whether the worker's own is right, both for an import that has `found` it, and now."""
        declared = self.declared.of(name)
        is_literal = not isinstance(declared, Made | Imported)
        return is_literal and found == pickled_data(declared) == pickled_data(value)

    def outline(self, source: bytes) -> dict[str, str]:
        return self._outline if source == self._source else {}

    def deleted(self, module: ModuleType, source: bytes, anywhere: set[str]) -> list[str]:
        """`anywhere` are the names that some code deletes, which another import may have added."""
        if source != self._source:
            return []
        of_classes = {f"{outer}.{name}" for outer in self._outline for name in anywhere}
        names = (self.declared.values.keys() | anywhere | of_classes) - vars(module).keys()
        return [name for name in names if name.isidentifier() or _has_left_class(module, name)]

    def _is_as_declared(
        self, name: str, value: Any, declared: Any, module: ModuleType, graph: ObjectGraph
    ) -> bool:
        if declared is Made.BY_DEF:
            return _is_function_of(module, name, value)
        if declared is Made.DECORATED:  # what a library makes of a function is its own affair
            is_own = graph.is_own_function(value) or graph.is_own_object(value)
            return not (is_own or _is_of_script(value) or type(value) is functools.partial)
        if isinstance(declared, Imported):
            return _is_imported(declared, value, graph)
        if declared is Made.OTHERWISE:
            sources = self.declared.starred
            return any(_is_imported(Imported(each, name), value, graph) for each in sources)
        if type(value) is not type(declared):
            return False
        return value == declared if type(value) in ATOMS else _is_same_literal(value, declared)


def _digest(value: Any, own_modules: Container[str]) -> int:
    graph = ObjectGraph(own_modules)
    graph.add(value)
    return xxh3_64_intdigest(msgspec.msgpack.encode(graph.parts))


def _variables(module: ModuleType, graph: ObjectGraph) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(module).items()):
        if name.startswith("__") or not name.isidentifier():
            continue
        is_module = issubclass(type(value), ModuleType)
        if not is_module or sys.modules.get(f"{module.__name__}.{name}") is not value:
            yield from _with_attributes(name, value, module, graph)


def _is_class_of(module: ModuleType, name: str, value: Any) -> bool:
    is_class = issubclass(type(value), type)
    return is_class and (value.__module__, value.__qualname__) == (module.__name__, name)


def _has_left_class(module: ModuleType, name: str) -> bool:
    outer, _, attribute = name.partition(".")
    cls = vars(module).get(outer)
    is_plain = type(cls) is type and attribute.isidentifier() and not attribute.startswith("__")
    return is_plain and _is_class_of(module, outer, cls) and attribute not in vars(cls)


def _with_attributes(
    name: str, value: Any, module: ModuleType, graph: ObjectGraph
) -> Iterator[tuple[str, Any]]:
    if not _is_class_of(module, name, value):
        yield name, value
    elif not issubclass(meta := type(value), enum.EnumType):
        # What a library's base class or metaclass keeps under private names is no setting.
        is_own = meta in (type, abc.ABCMeta) or meta.__module__ in graph.own_modules
        private = ("__", "_abc_") if is_own and not issubclass(value, tuple) else "_"
        for attribute, each in list(vars(value).items()):
            if type(each) is FunctionType:
                is_wanted = not attribute.startswith(private) or attribute == "__init__"
            else:
                is_value = not hasattr(type(each), "__get__") or graph.is_own_object(each)
                is_wanted = is_value and not attribute.startswith(private)
            if is_wanted or _is_of_script(each):
                yield from _with_attributes(f"{name}.{attribute}", each, module, graph)
        yield from _field_defaults(name, value)


def _field_defaults(name: str, cls: Any) -> Iterator[tuple[str, Any]]:
    defaults = getattr(cls.__new__, "__defaults__", None) if issubclass(cls, tuple) else None
    is_paired = bool(defaults) and "_field_defaults" in vars(cls)
    if is_paired:  # with the worker's own objects, which the tuple then refers to
        yield f"{name}._field_defaults", vars(cls)["_field_defaults"]
    if is_paired or (defaults and pickled_data(defaults)):
        yield f"{name}.__new__.__defaults__", defaults


def _is_of_script(method: Any) -> bool:
    if type(method) in (staticmethod, classmethod):
        method = method.__func__
    elif type(method) is property:
        method = method.fget
    if type(method) is not FunctionType:
        return False
    return "__main__" in (method.__module__, method.__globals__.get("__name__"))


def _is_function_of(module: ModuleType, name: str, value: Any) -> bool:
    if type(value) is not FunctionType or value.__globals__ is not vars(module) or vars(value):
        return False
    return value.__code__.co_qualname == name


def _is_imported(declared: Imported, value: Any, graph: ObjectGraph) -> bool:
    source = sys.modules.get(declared.module)
    if not declared.name:
        return value is source
    if value is not getattr(source, "__dict__", {}).get(declared.name, _ABSENT):
        return False
    if declared.module not in graph.own_modules:
        return True
    # The caller may have set it in the other module, before this one took it from there.
    is_code = type(value) is FunctionType or issubclass(type(value), type)
    return is_code and value.__name__ == declared.name and value.__module__ in graph.own_modules


def _is_same_literal(value: Any, declared: Any) -> bool:
    try:
        return value == declared and repr(value) == repr(declared)  # as 1 and True are equal
    except Exception:  # it has come to hold an array, say
        return False


_imports: dict[str, _Import] = {}


def module_state(bundle: Bundle, used: Iterable[str] = ()) -> ModuleState:
    """`used` are the modules that the job's code refers to."""
    imported = {name for module in bundle.modules.values() for name in module.imports}
    graph = ObjectGraph(bundle.modules, sorted(imported - bundle.modules.keys()))
    variables, outlines, sizes = {}, {}, dict[str, int]()
    keyed = keyed_by_script() if bundle.modules else set[str]()
    sources = _note_imports(bundle)
    setters = [_imports[name].setters for name in sources]
    everyone = [*setters, *map(setters_in, script_sources())] if sources else []
    assigned = {name for each in everyone for name in each.set_from_outside}
    undoings = AllUndoings(each.undoings for each in everyone)
    for name, source in sources.items():
        module, start = sys.modules[name], len(graph.parts)
        values = _imports[name].values(module, source, graph, keyed, undoings)
        variables[name] = {variable: graph.add(value) for variable, value in values.items()}
        sizes[name] = sum(len(part.pickled) for part in graph.parts[start:])
        deleted = _imports[name].deleted(module, source, undoings.deleted)
        variables[name] |= dict.fromkeys(deleted, DELETED)
        outlines[name] = _imports[name].outline(source)
    if sum(sizes.values()) > MAX_STATE_BYTES:
        raise LimitError(
            "the variables of your own modules travel with a job, and are past 32 MiB; the largest "
            f"are in {max(sizes, key=sizes.__getitem__)}; use a side file"
        )
    presets = _presets(variables, assigned) if len(variables) > 1 else {}
    if all(part.is_whole for part in graph.parts):
        return ModuleState(graph.parts, variables, presets=presets, outlines=outlines)
    filled = _mark_choices(graph, bundle, used)
    graph.spread_marks({place for each in variables.values() for place in each.values()})
    return ModuleState(graph.parts, variables, *managed_by(setters, filled), presets, outlines)


def _note_imports(bundle: Bundle) -> dict[str, bytes]:
    """Returns the source of each that the caller has imported."""
    sources = {}
    for name, bundled in bundle.modules.items():
        module = sys.modules.get(name)
        if bundled.source is not None and isinstance(module, ModuleType):
            sources[name] = bundled.source
            if name not in _imports or _imports[name].spec is not module.__spec__:
                _imports[name] = _Import(module, bundled.source)
    return sources


def _presets(
    variables: dict[str, dict[str, int]], assigned: set[str]
) -> dict[str, dict[str, Holdings]]:
    def settings_in(module: str, held: Holdings) -> Holdings:
        own, now = _imports[module], vars(sys.modules[module])
        return {
            name: pickled
            for name, pickled in held.items()
            if (name in assigned or not own.only_computes(name))
            and name not in own.setters.left_behind
            and not own.is_plainly_declared(name, pickled, now.get(name, _ABSENT))
        }

    settings: dict[int, Holdings] = {}  # by the id of the holdings, which many imports share
    presets: dict[str, dict[str, Holdings]] = {}
    for importer in variables:
        earlier = {name: held for name, held in found_by(importer).items() if name in variables}
        for name, held in earlier.items():
            if id(held) not in settings:
                settings[id(held)] = settings_in(name, held)
        found = {name: settings[id(held)] for name, held in earlier.items()}
        if any(found.values()):
            presets[importer] = found
    return presets


def _mark_choices(graph: ObjectGraph, bundle: Bundle, used: Iterable[str]) -> set[str]:
    """Returns the names of the containers that the caller has filled."""
    pending, repeated = list(used), set[str]()  # the imports that the worker runs too
    while pending:
        if (name := pending.pop()) in bundle.modules and name not in repeated:
            repeated.add(name)
            pending += [name.rpartition(".")[0], *bundle.modules[name].imports]
    by_imports, by_caller = Choices(bundle), Choices(bundle)
    by_imports.follow_imports(repeated)
    by_caller.follow_imports(bundle.modules.keys() - repeated)
    by_caller.follow_script()
    graph.mark(Provenance.IMPORT, by_imports.assigned, [])
    graph.mark(Provenance.CALLER, by_caller.assigned, by_caller.altered)
    return by_caller.filled
