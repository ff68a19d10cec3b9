"""Files that travel with a job."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from ...transport.encoding.pieces import new_digest
from ...transport.errors import InputError, printable
from ..formats.finding import find_sources, is_http
from ..formats.output import mark_copy
from ..formats.sources import Source
from ..messages.caller import FILE_PIECE_BYTES
from ..spec import SideFile

MAX_FILE_BYTES = 16 << 30


class LocalFile:
    """Checked when added, and read anew for each run. A URL is fetched once, when added."""

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        name: str | None,
        kind: Literal["file", "archive"],
    ) -> None:
        self._kind: Literal["file", "archive"] = kind
        self.location = path_or_url
        self.source, *others = find_sources([path_or_url], takes_folders=False)
        label = self.source.label
        if others:
            raise InputError(f"a side file is one file, but {others[0].label} matches as well")
        # A label leaves out the user and the password, which may be what picks the file.
        self.identity = self.source.identity if self.source.path else os.fspath(path_or_url)
        base_name = Path(unquote(self.source.name) if is_http(label) else label).name
        self._base_name = printable(base_name) if base_name.strip(".") else "file"
        self.name = printable(name or self._base_name)
        self._check_size(self.source.pinned())
        if kind == "archive":
            from ..formats.archives import check_archive

            with self.source.opened() as file:
                check_archive(file, label)

    def _check_size(self, source: Source) -> None:
        if source.size > MAX_FILE_BYTES:
            raise InputError(f"the side file {source.label} is past the limit of 16 GiB")

    def usable_path(self, pinned: Source, spare_folder: Path) -> Path:
        """For a job that runs in this process. A copy, as on a node: the original may change."""
        if self._kind == "archive":
            from ..formats.archives import unpack

            with self.source.opened() as file:
                unpack(file, spare_folder, self.source.label)
            pinned.note_read([])
            return spare_folder
        path = spare_folder / self._base_name
        try:
            spare_folder.mkdir()
            with path.open("wb") as copy:
                copy.writelines(self._pieces(pinned))
            path.chmod(0o400)
            mark_copy(path, self.source.origin)
        except OSError as error:
            raise InputError(
                f"cannot copy {self.source.label} to {path}: {error.strerror}"
            ) from None
        return path

    def _pieces(self, pinned: Source) -> Iterator[bytes]:
        self._check_size(pinned)
        for offset in range(0, pinned.size, FILE_PIECE_BYTES):
            yield pinned.read(offset, FILE_PIECE_BYTES)
        pinned.check_unchanged()

    def describe(self, pinned: Source) -> SideFile:
        digest = new_digest()
        for piece in self._pieces(pinned):
            digest.update(piece)
        return SideFile(
            self.name, self._base_name, digest.hexdigest(), pinned.size, self._kind, pinned.origin
        )
