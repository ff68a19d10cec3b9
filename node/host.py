"""What the core is told of its host: at its start, and at each tick."""

from typing import NamedTuple

from ..membership.past import Past
from ..membership.timing import Timing
from ..membership.view import Settings
from .storage.disk import Disk
from .storage.durable import DiskRoom


class CoreSettings(NamedTuple):
    caches: Settings
    timing: Timing
    memory_limit_bytes: int
    initial_size: int = 1


class HostReport(NamedTuple):
    """What only the host can see, given at each tick."""

    is_disk_full: bool = False
    starting: frozenset[int] = frozenset()  # its nodes that are yet to be in any view
    memory_limit_bytes: int | None = None  # for this node's entries; None leaves it as it is
    disk_room: DiskRoom | None = None
    is_folder_gone: bool = False
    to_unix_s: float | None = None  # from its clock


class Folder(NamedTuple):
    """What a node with persistence starts from."""

    past: Past
    disk: Disk
    to_unix_s: float
