"""The cores and memory that this process may use, and the default limits that follow from them."""

import math
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC = Path("/proc/self")

# What the processes take before they hold any data, with room for messages on their way.
NODE_BYTES, WORKER_BYTES = 96 << 20, 64 << 20
_MEMORY_FOR_A_WORKER = 4 * WORKER_BYTES
_MAX_WORKER_BUDGET = 2 << 30


class Limits(NamedTuple):
    entries_bytes: int
    worker_bytes: int  # for each worker, and once more for the node's shuffle


class Resources(NamedTuple):
    cores: int
    memory_bytes: int

    @property
    def workers(self) -> int:
        """A container may limit the memory alone, and show all the cores of a large host."""
        return max(1, min(self.cores, self.memory_bytes // _MEMORY_FOR_A_WORKER))

    def limits(self, workers_by_node: Collection[int]) -> Limits:
        """For each of the nodes that share these. An eighth is left to callers and the system."""
        nodes, workers = len(workers_by_node), sum(workers_by_node)
        spare = self.memory_bytes - nodes * NODE_BYTES - workers * WORKER_BYTES
        spare = max(spare, self.memory_bytes // 16)  # a host that is too small still serves
        budget = spare * 3 // 8 // (workers + nodes)
        return Limits(spare // 2 // nodes, min(budget, _MAX_WORKER_BUDGET))


def usable_resources() -> Resources:
    """The host's, or less if this process's cgroup or one above it says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Resources(min([cores or 1, *_core_limits()]), min([memory, *_memory_limits()]))


def _core_limits() -> Iterator[int]:
    for folder in _cgroups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # version 2's holds both
        words = [word for name in names for word in _text(folder / name).split()]
        if len(words) == 2 and all(map(_is_limit, words)):
            yield math.ceil(int(words[0]) / int(words[1]))


def _memory_limits() -> Iterator[int]:
    for folder in _cgroups("memory"):
        names = "memory.max", "memory.high", "memory.limit_in_bytes"
        words = [_text(folder / name).strip() for name in names]
        # Version 1 also tells of the limits of cgroups that a container cannot see.
        words += re.findall(r"hierarchical_memory_limit (\d+)", _text(folder / "memory.stat"))
        yield from map(int, filter(_is_limit, words))


def _is_limit(word: str) -> bool:
    return word.isdecimal() and int(word) > 0  # "max" and -1 stand for none


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in either version."""
    own: dict[str, PurePosixPath] = {}  # by the type of the file system
    for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)$", _text(PROC / "cgroup")):
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (\S+) ", _text(PROC / "mountinfo"))
    for root, mount_point, kind in mounts:
        if kind in own:  # another controller's mount just lacks the files
            root, top = _unescaped(root), Path(_unescaped(mount_point))
            if own[kind].is_relative_to(root) and ".." not in own[kind].parts:
                below = own[kind].relative_to(root)
                yield from (top / each for each in (below, *below.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
