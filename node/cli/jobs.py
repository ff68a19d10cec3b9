"""Commands that run, list and stop jobs."""

import json
from argparse import Namespace

import msgspec

from ...mapreduce.engine.master import check_filled
from ...mapreduce.messages import Activity, CancelJob, ListActivity
from ...membership.catalog import no_such_cache
from ...transport.errors import CacheStateError, printable
from ...transport.frames import Done, expect
from ..client.cache import Cache
from ..client.manager import CacheManager
from .common import connect, print_table, say
from .job_file import JobFile
from .output import print_result


def _input_cache(manager: CacheManager, name: str | None) -> Cache:
    description = manager.gateway.describe()
    name = description.default_cache if name is None else name
    if name not in description.caches:
        raise no_such_cache(name, description.caches)
    check_filled(name, description.caches[name])
    cache = manager.get_cache(name)
    if not len(cache):
        raise CacheStateError(f"the cache {name!r} is empty; fill it with `gridnode load`")
    return cache


def submit(options: Namespace) -> None:
    job = JobFile(options.job)
    with connect(options) as manager:
        task = job.task(_input_cache(manager, options.cache), options.distribute_reduce)
        task.with_params(**dict(options.param)).timeout(options.timeout)
        task.skip_bad_records(options.skip_bad_records)
        if options.partitions:
            task.partitions(options.partitions)
        for path in options.cache_file:
            task.add_cache_file(path)
        for path in options.cache_archive:
            task.add_cache_archive(path)
        results = task.execute()
    for name, count in sorted(task.counters.items()):
        if not name.startswith("gridnode."):
            say(f"counter {name}: {count:,}")
    print_result(job.collate(results, options.json), options.json)


def jobs(options: Namespace) -> None:
    with connect(options) as manager:
        running = expect(manager.gateway.ask(ListActivity()), Activity).jobs
    if options.json:
        print(json.dumps(msgspec.to_builtins(running), indent=2))
        return
    rows = [
        (
            j.id,
            j.title,
            j.submitter,
            j.master,
            j.cache,
            f"{j.phase} {j.done}/{j.total}",
            int(j.seconds),
        )
        for j in running
    ]
    print_table([("id", "job", "submitted by", "master", "cache", "progress", "seconds"), *rows])


def cancel(options: Namespace) -> None:
    with connect(options) as manager:
        expect(manager.gateway.ask(CancelJob(printable(options.job))), Done)
    say(f"cancelled {options.job}")
