"""An output folder, which appears whole or not at all."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...transport.errors import JobError

SUCCESS = "_SUCCESS"


class OutputFolder:
    def __init__(self, folder: str | os.PathLike[str], suffix: str, overwrite: bool) -> None:
        self._folder, self._suffix = Path(os.path.realpath(os.path.expanduser(folder))), suffix
        self._overwrite = overwrite
        self._numbers = itertools.count()
        self._check()
        # Beside the nearest folder that exists: on the same disk, and a failure leaves no parents.
        home = next(parent for parent in self._folder.parents if parent.exists())
        self._draft = home / f".{self._folder.name[:100]}.unfinished-{os.urandom(4).hex()}"

    def _check(self) -> None:
        folder = self._folder
        if not folder.exists():
            return
        if not folder.is_dir():
            raise JobError(f"{folder} is a file; the output must be a folder")
        if folder.samefile("."):
            raise JobError("the output takes its folder's place, so it cannot be the current one")
        names = os.listdir(folder)
        if names and not self._overwrite:
            raise JobError(f"{folder} exists already; name another folder, or pass --overwrite")
        if foreign := [n for n in names if n != SUCCESS and not re.fullmatch(r"part-\d+\.\w+", n)]:
            raise JobError(f"{folder} holds {foreign[0]}, which no job wrote, so it is left alone")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JobError(f"cannot write to {self._folder}: {error.strerror}") from error

    def __enter__(self) -> "OutputFolder":
        with self._writing():
            (self._draft / "new").mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)

    def start(self) -> Path:
        path = self._draft / str(next(self._numbers))
        self.add(path, b"")
        return path

    def add(self, path: Path, data: bytes) -> None:
        with self._writing(), path.open("ab") as file:
            file.write(data)

    def commit(self, parts: list[Path]) -> None:
        new, old = self._draft / "new", self._draft / "old"
        with self._writing():
            for number, part in enumerate(parts or [self.start()]):
                with part.open("ab") as file:
                    os.fsync(file.fileno())
                part.rename(new / f"part-{number:05}.{self._suffix}")
            (new / SUCCESS).touch()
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
