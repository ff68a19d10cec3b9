"""`gridnode load`: files, or a dump, into a cache."""

import contextlib
import signal
import sys
from argparse import Namespace

from ...mapreduce.client.progress import Bar
from ...mapreduce.client.stop import Stop
from ...mapreduce.formats.input import FileInput
from ..client.load import Loading
from .common import connect, input_options, say


def load(options: Namespace) -> None:
    files = FileInput(None, options.files, **input_options(options))
    bar = Bar(sys.stderr.isatty())
    loading = Loading(files, bar, options.key, options.on_duplicate)
    mode = "replace" if options.replace else "append" if options.append else "new"
    stop = Stop()
    with connect(options) as manager, contextlib.closing(bar), stop.all_or_nothing("the load"):
        manager.gateway.refuse_restarts()
        name = loading.fill(manager, options.cache, mode, stop)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the exit status must say that it is done
    say(f"loaded {loading.count:,} records into the cache {name!r}")
