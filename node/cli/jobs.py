"""Commands that run, list and stop jobs."""

import contextlib
import json
import os
import signal
import sys
from argparse import Namespace
from typing import Any

import msgspec

from ...mapreduce import DaskRunner, LocalRunner, MapReduceTask
from ...mapreduce.formats.input import FileInput
from ...mapreduce.messages.status import Activity, CancelJob, ListActivity
from ...transport.errors import CacheStateError, ConfigError, JobError, printable
from ...transport.wire.frames import Done, expect
from ..client.cache import Cache
from ..client.manager import CacheManager, existing_cache
from ..config.resources import usable_resources
from .common import connect, input_options, print_table, say
from .job_file import JobFile
from .output import print_result

_NEEDS = dict.fromkeys(
    ["format", "delimiter", "split_size", "shared_input", "skip_lines", "columns", "no_quotes"],
    "input",
)
_NEEDS |= dict.fromkeys(["output_format", "overwrite"], "output")


def _input_cache(manager: CacheManager, name: str | None) -> Cache:
    cache = existing_cache(manager, name)
    if not len(cache):
        raise CacheStateError(f"the cache {cache.name!r} is empty; fill it with `gridnode load`")
    return cache


def _check_options(options: Namespace) -> None:
    for flag, needed in _NEEDS.items():
        if getattr(options, flag) and not getattr(options, needed):
            raise ConfigError(f"--{flag.replace('_', '-')} needs --{needed}")
    if options.output == "":
        raise ConfigError("--output is empty; name a folder")
    if options.runner != "grid" and not options.input:
        raise ConfigError(f"--runner {options.runner} reaches no caches, so it needs --input")
    if options.scheduler and options.runner != "dask":
        raise ConfigError("--scheduler needs --runner dask")


def _runner(options: Namespace) -> Any:
    if options.runner == "local":
        return LocalRunner()
    if options.runner == "dask":
        if address := options.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS"):
            return DaskRunner(address)
        raise ConfigError("--runner dask needs --scheduler ADDRESS")
    named = (
        options.config or options.node or options.properties or os.environ.get("GRIDNODE_CONFIG")
    )
    if named or not options.input:
        manager = connect(options)
        manager.gateway.refuse_restarts()
        return manager
    workers = usable_resources().workers
    say(f"no cluster is named, so using a private, temporary one of {workers} workers")
    return CacheManager()


def _configured(task: MapReduceTask, options: Namespace) -> MapReduceTask:
    task.timeout(options.timeout)
    task.skip_bad_records(options.skip_bad_records)
    if options.partitions:
        task.partitions(options.partitions)
    for path in options.cache_file:
        task.add_cache_file(path)
    for path in options.cache_archive:
        task.add_cache_archive(path)
    return task


def _deliver(job: JobFile, task: MapReduceTask, options: Namespace) -> None:
    if options.output:
        if job.has("collator"):
            say("--output is in key order: this job's collator applies only to printed results")
        task.write_to(options.output, options.output_format or "tsv", overwrite=options.overwrite)
    elif options.json or job.has("collator"):
        print_result(job.results(task), options.json)
    else:
        task.print_to(sys.stdout.buffer)


def _may_take_rows_for_lines(error: JobError, source: Any) -> bool:
    if error.component != "mapper" or not isinstance(error.__cause__, AttributeError | TypeError):
        return False
    return isinstance(source, FileInput) and source.has_rows


def submit(options: Namespace) -> None:
    _check_options(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    job = JobFile(options.job)
    with contextlib.ExitStack() as stack:
        if options.input:  # before any cluster starts, so that a wrong path fails at once
            settings = input_options(options) | {
                "reader": job.reader,
                "shared": options.shared_input,
            }
            source: Any = FileInput(None, options.input, **settings)
            manager = stack.enter_context(_runner(options))
            source.send_jobs_to(getattr(manager, "gateway", manager))
        else:
            manager = stack.enter_context(_runner(options))
            source = _input_cache(manager, options.cache)
        params = dict(options.param)
        source = stack.enter_context(job.prepared(manager, source, params))
        task = _configured(job.task(source, options.distribute_reduce), options).with_params(
            **params
        )
        try:
            _deliver(job, task, options)
        except JobError as error:
            if options.input and not options.format and _may_take_rows_for_lines(error, source):
                raise JobError(
                    f"{error}\nCSV and JSON rows are dicts; --format text gives lines"
                ) from None
            raise
    for name, count in sorted(task.counters.items()):
        if not name.startswith("gridnode."):
            say(f"counter {name}: {count:,}")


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
