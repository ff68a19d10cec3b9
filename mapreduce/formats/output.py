"""An output folder, which appears whole or not at all."""

import contextlib
import fcntl
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...transport.errors import JobError
from .masking import shown
from .selection import SUCCESS, path_of_url
from .split import Origin

MARKER = ".gridnode"  # says that the parts beside it have gridnode's marks and escapes
FINISHED = b"output 1\n"  # the marker's first line; each part's name and size follow
FINISHED_TABLE = b"table 1\n"  # in its place, if the parts have headers
PART = re.compile(r"part-\d+\.\w+")
_DRAFT = ".unfinished-"


def mark_copy(copy: Path, origin: Origin) -> None:
    """Put beside a copy what stood beside its original, so that both are read alike."""
    if origin.startswith("own"):
        copy.with_name(MARKER).write_bytes(FINISHED if origin == "own" else FINISHED_TABLE)
    elif origin == "unmarked":
        copy.with_name(SUCCESS).touch()


def _path_of(folder: str | os.PathLike[str]) -> str:
    name = os.fspath(folder)
    if path := path_of_url(name):
        return path
    if re.match(r"(?i)\s*(\w+::)*[a-z][a-z0-9+]+:/", name):
        raise JobError(
            f"the output must be a folder on this host, and {shown(name)} is a URL; "
            "write to a folder, and copy that"
        )
    return os.path.expanduser(name)


class OutputFolder:
    def __init__(self, folder: str | os.PathLike[str], suffix: str, overwrite: bool) -> None:
        self._folder, self._suffix = Path(os.path.realpath(_path_of(folder))), suffix
        self._overwrite = overwrite
        self._numbers = itertools.count()
        self._check()
        # Beside the nearest folder that exists: on the same disk, and a failure leaves no parents.
        home = next((parent for parent in self._folder.parents if parent.exists()), self._folder)
        self.draft = home / f".{self._folder.name[:100]}{_DRAFT}{os.urandom(4).hex()}"

    def _names(self) -> list[str]:
        names = os.listdir(self._folder)
        return [n for n in names if n != "lost+found" and not (n[0] == "." and _DRAFT in n)]

    def _check(self) -> None:
        folder = self._folder
        if not folder.exists():
            return
        if not folder.is_dir():
            raise JobError(f"{folder} is a file; the output must be a folder")
        if folder.samefile("."):
            raise JobError("the output takes its folder's place, so it cannot be the current one")
        names = self._names()
        if names and not self._overwrite:
            raise JobError(f"{folder} exists already; name another folder, or pass --overwrite")
        if foreign := [n for n in names if n not in (SUCCESS, MARKER) and not PART.fullmatch(n)]:
            raise JobError(f"{folder} holds {foreign[0]}, which no job wrote, so it is left alone")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JobError(f"cannot write to {self._folder}: {error.strerror}") from error

    def __enter__(self) -> "OutputFolder":
        with self.writing():
            if self._folder.exists() and not self._can_be_replaced():
                self.draft = self._folder / self.draft.name
            (self.draft / "new").mkdir(parents=True)
        return self

    def _can_be_replaced(self) -> bool:
        """Not if it is mounted, which a rename shows even for a bind mount, or is not all ours."""
        probe = self._folder / self.draft.name
        if len(os.listdir(self._folder)) > len(self._names()):
            return False
        probe.mkdir()
        try:
            probe.rename(self.draft)
        except OSError:
            probe.rmdir()
            return False
        return True

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def start(self) -> Path:
        path = self.draft / str(next(self._numbers))
        self.add(path, b"")
        return path

    def add(self, path: Path, data: bytes) -> None:
        with self.writing(), path.open("ab") as file:
            file.write(data)

    def publish(self, parts: list[Path], heading: bytes = FINISHED) -> None:
        new, old = self.draft / "new", self.draft / "old"
        with self.writing():
            for number, part in enumerate(parts or [self.start()]):
                with part.open("ab") as file:
                    os.fsync(file.fileno())
                part.rename(new / f"part-{number:05}.{self._suffix}")
            sizes = "".join(f"{p.name} {p.stat().st_size}\n" for p in sorted(new.iterdir()))
            (new / MARKER).write_bytes(heading + sizes.encode())
            (new / SUCCESS).touch()
            if self.draft.parent == self._folder:
                self._move_in(new, old)
            else:
                self._swap(new, old)

    def _swap(self, new: Path, old: Path) -> None:
        self._check()
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        if self._folder.exists():
            shutil.copymode(self._folder, new)
        if self._overwrite and self._folder.exists():
            self._folder.rename(old)
        try:
            new.rename(self._folder)  # takes the place of an empty folder, and of no other
        except BaseException:
            if old.exists():
                old.rename(self._folder)
            raise

    def _move_in(self, new: Path, old: Path) -> None:
        """File by file. Meanwhile there is no `_SUCCESS`, and the marker makes readers refuse."""
        folder = self._folder
        old.mkdir()
        (self.draft / MARKER).write_bytes(b"unfinished\n")
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, turn := os.open(folder, os.O_RDONLY))
            fcntl.flock(turn, fcntl.LOCK_EX)
            self._check()
            (folder / SUCCESS).unlink(missing_ok=True)
            (self.draft / MARKER).replace(folder / MARKER)
            for name in filter(PART.fullmatch, self._names()):
                (folder / name).rename(old / name)
            for name in [*filter(PART.fullmatch, os.listdir(new)), MARKER, SUCCESS]:
                (new / name).replace(folder / name)
