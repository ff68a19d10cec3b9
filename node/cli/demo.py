"""`gridnode demo`: a whole cluster, a job and its result, with nothing to set up."""

import contextlib
import itertools
import logging
import sys
import time
from argparse import Namespace

from msgspec.structs import replace

from ...mapreduce.client.progress import Bar
from ...mapreduce.client.stop import Stop
from ...mapreduce.formats.input import FileInput
from ...transport.errors import InputError, printable
from ...transport.wire.hello import show_address
from ..client.load import Loading
from ..client.manager import CacheManager
from ..config.model import private_config
from .common import print_table, say
from .job_file import JobFile
from .nodes import local_nodes
from .operate import wait_for_nodes

_NODES = 3
_TOP_WORDS = 10


def _load(manager: CacheManager, files: FileInput | None) -> int:
    if files is not None:
        bar = Bar(sys.stderr.isatty())
        loading, stop = Loading(files, bar), Stop()
        with contextlib.closing(bar), stop.all_or_nothing("the load"):
            loading.fill(manager, None, "new", stop)
        return loading.count
    from pydoc_data.topics import topics

    lines = {(t, n): line for t, text in topics.items() for n, line in enumerate(text.split("\n"))}
    manager.get_cache().put_all(lines)
    return len(lines)


def demo(options: Namespace) -> None:
    job, files = JobFile("wordcount"), None
    if options.files:
        files = FileInput(options.files, format="text", encoding=options.encoding)
    config = replace(private_config(multicast=True), initial_size=_NODES)
    say(f"starting {_NODES} nodes, which find each other by multicast on this host")
    with (
        local_nodes(config, _NODES, None, logging.WARNING) as nodes,
        CacheManager.connect(config, show_address(next(iter(nodes.values())))) as manager,
    ):
        wait_for_nodes(manager, _NODES, time.monotonic() + config.start_timeout_s)
        members, lines = sorted(manager.members), _load(manager, files)
        if not lines:
            raise InputError("there is nothing to count: the input is empty")
        say(f"loaded {lines:,} lines of {', '.join(options.files) or 'the help texts of Python'}")
        task, began = job.task(manager.get_cache(), distribute=True), time.monotonic()
        counts = job.results(task)
        say(f"counted in {time.monotonic() - began:.2f} s\n")
    print(f"{sum(counts.values()):,} words, {len(counts):,} distinct\n")
    top = itertools.islice(counts.items(), _TOP_WORDS)
    print_table([("word", "count"), *((printable(word), count) for word, count in top)])
    print()
    work = [(name, *task.work.get(name, (0, 0))) for name in members]
    print_table([("node", "lines mapped", "words reduced"), *work])
