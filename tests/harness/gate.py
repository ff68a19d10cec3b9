import os

from gridnode.mapreduce import current_task

from .waiting import wait_until


class Gate:
    """Holds tasks up until the test opens it."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def pass_through(self):
        if not (self.folder / "open").exists():
            (self.folder / f"{current_task().node_name}.{os.getpid()}.waits").touch()
            wait_until((self.folder / "open").exists, 100)

    def waiting(self):
        pairs = [path.name.split(".")[:2] for path in self.folder.glob("*.waits")]
        return {int(pid): node for node, pid in pairs}

    def open(self):
        (self.folder / "open").touch()
