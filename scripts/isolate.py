"""Run a command in a private network namespace, where the system allows one."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWNET, CLONE_NEWUSER = 0x40000000, 0x10000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def enter_namespace():
    libc, user, group = ctypes.CDLL(None), os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        raise OSError("unshare")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def is_allowed():
    """Tried in a child, since a half-made namespace cannot be left."""
    if (child := os.fork()) == 0:
        try:
            enter_namespace()
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


can_isolate = sys.platform == "linux" and is_allowed()
if sys.argv[1] == "--is-allowed":
    sys.exit(not can_isolate)
if can_isolate:
    enter_namespace()
else:
    print("no network namespace is allowed here; nodes stay on loopback", file=sys.stderr)
os.execvp(sys.argv[1], sys.argv[1:])
