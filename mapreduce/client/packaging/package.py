"""A job's code and files, and its caller's settings, as they are when it is started."""

import copy
import decimal
import logging
import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from ....transport.encoding.code import DumpedCode, dump_code
from ....transport.encoding.pieces import Blob
from ....transport.errors import InputError, JobError, LimitError
from ....transport.wire.frames import Failure, Message, expect
from ....transport.wire.hello import VERSION
from ...messages.caller import FILE_PIECE_BYTES, Data, ReadFile
from ...shipping.inheritance import Inheritance
from ...shipping.installed import installed_files, is_in_python
from ...shipping.module_state import ModuleState
from ...shipping.numpy_errors import changed_numpy_errors
from ...spec import ShippedCode, SideFile
from ..side_files import LocalFile
from .culprits import culprits_in
from .imports import imports_in, settings_in
from .module_values import module_state
from .modules import own_modules
from .sources import Sources


class Package:
    def __init__(
        self,
        code: Any,
        captor: Any,
        is_private: bool,
        files: Sequence[LocalFile] = (),
        arguments: Sequence[Any] = (),
    ) -> None:
        """The random number generators that `captor` refers to differ from task to task.

        `arguments` are parts of the code that later jobs may have too.
        """
        self._take(dumped := _pickled(code, captor, arguments))
        pickler = dumped.pickler
        self._sources = {file.name: file.source.pinned() for file in files}
        self.side_files = [file.describe(self._sources[file.name]) for file in files]
        named = {name for each in pickler.code_objects for name in imports_in(each, "")}
        named |= pickler.module_names
        modules = own_modules(frozenset(named), is_private)
        settings = {name for each in pickler.code_objects for name in settings_in(each)}
        self.bundle, self.sources = modules.bundle, Sources(pickler.code_objects, modules.bundle)
        self.module_state = state = module_state(modules.bundle, named | pickler.homes)
        self._inheritance = _inheritance(state, sorted(named), sorted(settings), is_private)
        self._modules = modules.blobs

    def _take(self, dumped: DumpedCode) -> None:
        """The pickler is not kept, as it holds on to all that it has pickled."""
        self._pieces = [_as_file(p) if isinstance(p, Blob) else p for p in dumped.pieces]
        self._buffers = list(map(_as_file, dumped.buffers))
        blobs = (each for each in (*dumped.pieces, *dumped.buffers) if isinstance(each, Blob))
        self._values = {_as_file(blob).name: blob for blob in blobs}

    def with_code(self, code: Any) -> "Package":
        """For code that needs no other modules."""
        package = copy.copy(self)
        package._take(_pickled(code, code, ()))
        return package

    def shipped(self) -> ShippedCode:
        files = self.side_files.copy()
        for name, blob in self._modules.items():
            files.append(SideFile(name, "modules", blob.digest, len(blob.content), "modules"))
        files += map(_as_file, self._values.values())
        level = logging.getLogger().getEffectiveLevel()
        return ShippedCode(
            self._pieces, self._buffers, files, self._inheritance, level, VERSION.python
        )

    def content(self, file: SideFile) -> bytes:
        pieces = (ReadFile(file, offset) for offset in range(0, file.size, FILE_PIECE_BYTES))
        return b"".join(expect(self.read(piece), Data).data for piece in pieces)

    def read(self, request: ReadFile) -> Message:
        file, offset = request.file, request.offset
        if blob := self._modules.get(file.name) or self._values.get(file.name):
            return Data(blob.content[offset : offset + FILE_PIECE_BYTES])
        try:
            return Data(self._sources[file.name].read(offset, FILE_PIECE_BYTES))
        except InputError as error:
            return Failure.of(JobError(f"{file.title}: {error}"))


def _as_file(blob: Blob) -> SideFile:
    name = f"\0{blob.digest}"  # as no user's file can be named
    return SideFile(name, "value", blob.digest, len(blob.content), "value")


def _pickled(code: Any, captor: Any, arguments: Sequence[Any]) -> DumpedCode:
    try:
        return dump_code(code, captor, arguments)
    except LimitError:
        raise
    except Exception as error:
        problem = "; ".join([str(error), *culprits_in(code)])
        raise JobError(
            f"the code or its arguments cannot be sent to the workers: {problem}"
        ) from error


def _inheritance(
    state: ModuleState, named: list[str], settings: list[str], is_private: bool
) -> Inheritance:
    try:
        folder = os.getcwdb() if is_private else None
        path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    except FileNotFoundError:
        if is_private:
            raise JobError("the working folder has been deleted; change to another") from None
        folder, path = None, list(filter(os.path.isabs, sys.path))
    if not is_private:  # only where packages were installed, for the nodes that can see that
        path = [entry for entry in path if not is_in_python(entry) and installed_files(entry)]
    return Inheritance(
        decimal=pickle.dumps(decimal.getcontext()),
        numpy_errors=changed_numpy_errors(),
        module_state=state,
        modules_used=named,
        settings_named=settings,
        path=list(map(os.fsencode, path)),
        folder=folder,
        environment=dict(os.environb) if is_private else None,
        arguments=[os.fsencode(str(each)) for each in sys.argv] if is_private else None,
    )
