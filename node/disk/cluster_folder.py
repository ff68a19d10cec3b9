"""The folder with all that a host stores of one cluster: a data folder for each node."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

import platformdirs
from xxhash import xxh3_64_hexdigest

from ...transport.errors import ConfigError
from ...transport.host.folders import private_folder
from ...transport.host.locks import is_released, lock
from ...transport.wire.hello import show_address
from ..config.model import Config
from .files import has_files
from .record import LOCK, Record, read_record

_MUTEX = ".mutex"
_MAX_NAME_BYTES = 120
_NETWORK_FILESYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav", "davfs", "9p"),
    *("ceph", "glusterfs", "lustre", "gpfs", "beegfs", "sshfs", "s3fs", "gcsfuse", "rclone"),
}


def escaped(name: str) -> str:
    text = quote(name, safe="", errors="surrogatepass")
    text = f"%2E{text[1:]}" if text.startswith(".") else text
    if len(text) <= _MAX_NAME_BYTES:
        return text
    return f"{text[: _MAX_NAME_BYTES - 17]}-{xxh3_64_hexdigest(text.encode())}"


def mutex_of(folder: Path, wait: bool = True) -> IO[bytes]:
    """Whoever takes the lock of a data folder in it, even for a moment, holds this first."""
    return lock(folder / _MUTEX, wait)


def is_in_use(data_folder: Path) -> bool:
    return (data_folder / LOCK).exists() and not is_released(data_folder / LOCK)


def make_private(path: Path) -> Path:
    """A folder that was copied or unpacked has lost its mode."""
    if path.is_dir() and not path.is_symlink() and path.stat().st_uid == os.geteuid():
        path.chmod(0o700)
    return private_folder(path)


class ClusterFolder:
    def __init__(self, config: Config) -> None:
        network = config.network
        self.discovery = (
            f"multicast {show_address(network.group)}" if network.multicast else "TCPPING"
        )
        root = Path(config.data_dir or platformdirs.user_data_path("gridnode"))
        own = root / escaped(config.cluster)
        self.is_named_outright = (root / _MUTEX).exists() and root.name == own.name
        self.path = root if self.is_named_outright else own

    def data_folders(self) -> list[Path]:
        return sorted(path for path in self.path.glob("[!.]*") if path.is_dir())

    def records(self) -> Iterator[tuple[Path, Record]]:
        """Of this cluster's folders, and not those with other discovery settings."""
        for folder in self.data_folders():
            if (record := read_record(folder)) and self.is_own(record):
                yield folder, record

    def names_with_a_past(self) -> list[str]:
        return [record.name for _, record in self.records() if record.past.votes.view]

    def with_a_lost_past(self) -> list[Path]:
        """Those that have lost their record, even if a node has since given them a new one."""
        renewed = [each for each, r in self.records() if r.past.has_left and not r.past.votes.view]
        unknown = [
            each for each in self.data_folders() if has_files(each) and not read_record(each)
        ]
        return renewed + unknown

    def is_own(self, record: Record) -> bool:
        return self.is_named_outright or record.discovery == self.discovery

    def free_records(self) -> list[tuple[Path, Record]]:
        """The freshest first."""
        free = [(folder, record) for folder, record in self.records() if not is_in_use(folder)]
        return sorted(free, key=lambda pair: pair[1].freshness, reverse=True)

    def prepare(self) -> None:
        _refuse_network_filesystem(self.path)
        make_private(self.path)

    def foreign(self, folder: Path, record: Record) -> ConfigError:
        return ConfigError(
            f"{folder} holds a cluster of this name that was found by {record.discovery}, and this "
            f"node uses {self.discovery}. If it is the same cluster, pass --data-dir {self.path} "
            "once; if not, pass another --data-dir"
        )


def _refuse_network_filesystem(path: Path) -> None:
    import psutil

    mounts = [
        m for m in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(m.mountpoint)
    ]
    # Of two mounts in one place, the later hides the other.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if nearest and nearest.fstype.removeprefix("fuse.") in _NETWORK_FILESYSTEMS:
        raise ConfigError(
            f"{path} is on a network filesystem ({nearest.fstype}), whose locks and syncs "
            "cannot be trusted; pass --data-dir with a local folder, or --no-persistence"
        )
