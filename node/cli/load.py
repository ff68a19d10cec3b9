"""`gridnode load`: files, or a dump, into a cache."""

import contextlib
import signal
import sys
from argparse import Namespace

from ...mapreduce.client.progress import Bar
from ...mapreduce.client.stop import Stop
from ...mapreduce.fills import Mode
from ...mapreduce.formats.input import FileInput
from ...transport.errors import ConfigError
from ..client.dump import MAGIC_OF_ALL
from ..client.load import Loading
from ..client.load_all import LoadingAll
from .common import connect, input_options, say


def _load_all(options: Namespace, files: FileInput, bar: Bar, mode: Mode) -> None:
    if options.cache is not None or options.key is not None:
        raise ConfigError("this dump names its caches and keys, so --cache and --key do not apply")
    loading = LoadingAll(files, bar, options.on_duplicate)
    with connect(options) as manager, contextlib.closing(bar):
        manager.gateway.refuse_restarts()
        loading.fill(manager, mode)
    for name, count in loading.counts.items():
        say(f"loaded {count:,} records into the cache {name!r}")


def load(options: Namespace) -> None:
    files = FileInput(options.files, **input_options(options))
    bar = Bar(sys.stderr.isatty())
    mode = "replace" if options.replace else "append" if options.append else "new"
    if files.all_begin_with(MAGIC_OF_ALL):
        return _load_all(options, files, bar, mode)
    loading = Loading(files, bar, options.key, options.on_duplicate)
    stop = Stop()
    with connect(options) as manager, contextlib.closing(bar), stop.all_or_nothing("the load"):
        manager.gateway.refuse_restarts()
        name = loading.fill(manager, options.cache, mode, stop)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the exit status must say that it is done
    say(f"loaded {loading.count:,} records into the cache {name!r}")
