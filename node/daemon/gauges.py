"""What a node takes of its host, now and over the last minutes."""

import contextlib
import os
import shutil
import time
from collections import deque

import psutil
from msgspec.structs import astuple, replace

from ...mapreduce.agent.pool import Pool
from ..core import Core
from ..disk.data_folder import DataFolder
from ..status import Footprint, Reading
from .driver import now

_READING_S, _READINGS_KEPT = 2.0, 150


class Gauges:
    def __init__(self, core: Core, pool: Pool, folder: DataFolder | None) -> None:
        self._core, self._pool, self._folder = core, pool, folder
        self._readings = deque[tuple[float, Reading]](maxlen=_READINGS_KEPT)
        self._read_at, self._operations = now(), 0
        self._cpu_s: dict[int, float] = {os.getpid(): time.process_time()}  # by process

    def _processes(self) -> list[int]:
        return [os.getpid(), *(worker.pid for worker in self._pool.workers)]

    def footprint(self) -> Footprint:
        memory = 0
        for pid in self._processes():
            with contextlib.suppress(psutil.Error):
                memory += psutil.Process(pid).memory_info().rss
        with contextlib.suppress(OSError):  # the status says that it is gone
            if self._folder is not None:
                free = shutil.disk_usage(self._folder.path).free
                return Footprint(memory, self._folder.files.bytes_in_use(), free)
        return Footprint(memory, None, None)

    def readings(self) -> list[Reading]:
        return [replace(reading, age_s=round(now() - at, 1)) for at, reading in self._readings]

    def tick(self) -> None:
        if (elapsed_s := now() - self._read_at) < _READING_S:
            return
        counters, before = self._core.counters.values(), self._operations
        self._operations = sum(c.hits + c.misses + c.stores + c.removes for c in counters)
        rate = max(0, self._operations - before) / elapsed_s  # a cache's counts go with it
        memory, disk, _ = astuple(self.footprint())
        cores = self._take_cpu_seconds() / elapsed_s
        self._read_at = now()
        self._readings.append((now(), Reading(0, round(rate, 1), memory, disk, round(cores, 3))))

    def _take_cpu_seconds(self) -> float:
        before, self._cpu_s = self._cpu_s, {}
        for pid in self._processes():
            with contextlib.suppress(psutil.Error):
                self._cpu_s[pid] = sum(psutil.Process(pid).cpu_times()[:2])
        return sum(max(0, seconds - before.get(pid, 0)) for pid, seconds in self._cpu_s.items())
