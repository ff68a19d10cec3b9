"""Tells whether two processes run under one kernel, where device and inode numbers agree."""

import functools
from pathlib import Path


@functools.cache
def boot_id() -> str:
    """Empty where the system has none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
