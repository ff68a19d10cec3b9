"""A node that notes the longest turn of its loop, in processor time. SIGUSR1 has it tell."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from gridnode.node.cli.main import main
from gridnode.node.daemon.node import Node

_keep_time = Node.keep_time


async def _keep_time_and_watch(node):
    longest_s = 0

    def tell():
        nonlocal longest_s
        folder = Path(sys.argv[sys.argv.index("--config") + 1]).parent
        (folder / "draft").write_text(str(longest_s))
        (folder / "draft").rename(folder / f"turn-{os.getpid()}")
        longest_s = 0

    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, tell)
    ticking = asyncio.create_task(_keep_time(node))
    while not ticking.done():
        began = time.thread_time()
        await asyncio.sleep(0.001)
        longest_s = max(longest_s, time.thread_time() - began)
    await ticking


Node.keep_time = _keep_time_and_watch
main()
