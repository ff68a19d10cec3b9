"""Where the files of the caller's packages are on this host."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from ...shipping.inheritance import Tree, TreeFiles


class Trees:
    def __init__(self, trees: list[Tree], packed: str | None) -> None:
        self._trees, self._packed = trees, packed
        self._places: dict[bytes, bytes] = {}

    def locate(self, file: bytes) -> bytes:
        """In the caller's own folder if this host has it, with whatever lies around that."""
        for tree in self._trees:
            if (file + b"/").startswith(tree.path + b"/"):
                if tree.path not in self._places:
                    copy = None if _is_here(tree) else self._copy(tree)
                    self._places[tree.path] = copy or os.path.dirname(tree.path)
                return self._places[tree.path] + file[len(os.path.dirname(tree.path)) :]
        return file

    def _copy(self, tree: Tree) -> bytes | None:
        """Unpacked once, beside the packed files, which the node removes in time."""
        if self._packed is None:
            return None
        home = Path(self._packed).with_name("packages")
        folder = home / xxh3_64_hexdigest(tree.path)
        if not folder.exists():
            everything = msgspec.msgpack.decode(Path(self._packed).read_bytes(), type=TreeFiles)
            if tree.path not in everything:
                return None
            home.mkdir(exist_ok=True)
            draft = tempfile.mkdtemp(dir=home)
            try:
                _write(draft, everything[tree.path])
                os.rename(draft, folder)
            except OSError:
                shutil.rmtree(draft)
                if not folder.exists():  # else another worker was quicker
                    raise
        return os.fsencode(folder)


def _is_here(tree: Tree) -> bool:
    if tree.witness is None:
        return False
    try:
        status = os.stat(tree.witness[0])
    except OSError:
        return False
    return (status.st_ino, status.st_mtime_ns) == tree.witness[1:]


def _write(folder: str, files: dict[bytes, tuple[bytes, bool]]) -> None:
    for name, (content, is_program) in files.items():
        path = Path(folder + os.fsdecode(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o500 if is_program else 0o400)
