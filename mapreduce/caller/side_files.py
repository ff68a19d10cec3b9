"""Files that travel with a job."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Literal
from urllib.parse import unquote, urlsplit

from ...transport.errors import InputError, printable
from ...transport.folders import user_scratch
from ..messages import SideFile

MAX_FILE_BYTES = 16 << 30
_DOWNLOAD_TIMEOUT_S = 60


class LocalFile:
    """Checked when added, and read anew for each run. A URL is fetched once, when added."""

    def __init__(
        self, source: str | os.PathLike[str], name: str | None, kind: Literal["file", "archive"]
    ) -> None:
        self._label = os.fspath(source)
        self._kind: Literal["file", "archive"] = kind
        url = urlsplit(self._label)
        if url.scheme in ("http", "https", "file"):
            self._download = self._fetch()
            self.path, base_name = Path(self._download.name), Path(unquote(url.path)).name
        else:
            self.path = Path(source).expanduser().absolute()
            base_name = self.path.name
        self._base_name = printable(base_name) if base_name.strip(".") else "file"
        self.name = printable(name or self._base_name)
        self._open().close()
        if kind == "archive":
            from ..archives import check_archive

            check_archive(self.path, self._label)

    def _fetch(self) -> IO[bytes]:
        import http.client
        import urllib.request

        copy = tempfile.NamedTemporaryFile(dir=user_scratch())  # noqa: SIM115 (lives as we do)
        try:
            with urllib.request.urlopen(self._label, timeout=_DOWNLOAD_TIMEOUT_S) as response:
                shutil.copyfileobj(response, copy)
                if getattr(response, "length", 0):
                    raise http.client.IncompleteRead(b"", response.length)
            copy.flush()
        except (OSError, http.client.HTTPException) as error:
            copy.close()
            raise InputError(f"cannot fetch the side file {self._label}: {error}") from error
        return copy

    def _open(self) -> IO[bytes]:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"the side file {self._label} is past the limit of 16 GiB")
            if not self.path.is_file():
                raise InputError(f"{self._label} is no plain file; send a folder as an archive")
            return self.path.open("rb")
        except OSError as error:
            raise InputError(
                f"cannot read the side file {self._label}: {error.strerror}"
            ) from error

    def usable_path(self, spare_folder: Path) -> Path:
        """For a job that runs in this process."""
        if self._kind == "file":
            return self.path
        from ..archives import unpack

        unpack(self.path, spare_folder, self._label)
        return spare_folder

    def describe(self) -> SideFile:
        with self._open() as file:
            digest = hashlib.sha256()
            while piece := file.read(1 << 20):
                digest.update(piece)
            return SideFile(self.name, self._base_name, digest.hexdigest(), file.tell(), self._kind)
