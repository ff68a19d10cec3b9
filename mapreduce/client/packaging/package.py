"""A job's code and files, and its caller's settings, as they are when it is started."""

import copy
import decimal
import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from ....transport.encoding.entry import MAX_VALUE_BYTES
from ....transport.encoding.values import CodePickler, dump_code
from ....transport.errors import InputError, JobError, LimitError
from ....transport.wire.frames import Failure, Message, expect
from ...messages.caller import FILE_PIECE_BYTES, Data, ReadFile
from ...shipping.inheritance import Inheritance
from ...shipping.installed import installed_files, is_in_python
from ...shipping.module_state import ModuleState
from ...shipping.numpy_errors import changed_numpy_errors
from ...spec import SideFile
from ..side_files import LocalFile
from .culprits import culprits_in
from .imports import imports_in, settings_in
from .module_values import module_state
from .modules import own_modules


class Package:
    def __init__(
        self, code: Any, captor: Any, is_private: bool, files: Sequence[LocalFile] = ()
    ) -> None:
        """The random number generators that `captor` refers to differ from task to task."""
        self.code, pickler = _pickled(code, captor)
        self._sources = {file.name: file.source.pinned() for file in files}
        self.files = [file.describe(self._sources[file.name]) for file in files]
        named = {name for each in pickler.code_objects for name in imports_in(each, "")}
        named |= pickler.module_names
        modules = own_modules(frozenset(named), is_private)
        settings = {name for each in pickler.code_objects for name in settings_in(each)}
        state = module_state(modules.bundle, named | pickler.homes)
        self.inheritance = _inheritance(state, sorted(named), sorted(settings), is_private)
        self._blobs = modules.blobs
        for name, blob in self._blobs.items():
            self.files.append(SideFile(name, "modules", blob.digest, len(blob.content), "modules"))

    def with_code(self, code: Any) -> "Package":
        """For code that needs no other modules."""
        package = copy.copy(self)
        package.code, _ = _pickled(code, code)
        return package

    def content(self, file: SideFile) -> bytes:
        pieces = (ReadFile(file, offset) for offset in range(0, file.size, FILE_PIECE_BYTES))
        return b"".join(expect(self.read(piece), Data).data for piece in pieces)

    def read(self, request: ReadFile) -> Message:
        file, offset = request.file, request.offset
        if file.kind == "modules":
            return Data(self._blobs[file.name].content[offset : offset + FILE_PIECE_BYTES])
        try:
            return Data(self._sources[file.name].read(offset, FILE_PIECE_BYTES))
        except InputError as error:
            return Failure.of(JobError(f"{file.title}: {error}"))


def _pickled(code: Any, captor: Any) -> tuple[bytes, CodePickler]:
    try:
        pickled, pickler = dump_code(code, captor)
    except Exception as error:
        problem = "; ".join([str(error), *culprits_in(code)])
        raise JobError(f"the job's code cannot be sent to the workers: {problem}") from error
    if len(pickled) > MAX_VALUE_BYTES:
        raise LimitError("the job's code and what it refers to are past 64 MiB; use a side file")
    return pickled, pickler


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
