"""`gridnode submit`."""

import os
import signal
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from ...mapreduce import DaskRunner, LocalRunner, MapReduceTask, Stream
from ...mapreduce.client.options import USUAL_MEMO_BYTES
from ...mapreduce.client.stream.stream import stream_of_files
from ...mapreduce.client.verdicts import delivering
from ...mapreduce.formats.input import FileInput
from ...transport.errors import CacheStateError, ConfigError, JobError
from ..client.cache import Cache
from ..client.manager import CacheManager, existing_cache
from ..config.resources import usable_resources
from .common import connect, input_options, say, size_option
from .job_file import JobFile
from .output import print_result

_NEEDS = dict.fromkeys(
    [
        "format",
        "delimiter",
        "split_size",
        "shared_input",
        "skip_lines",
        "columns",
        "no_quotes",
        "types",
        "thousands",
        "date_format",
        "incremental",
    ],
    "input",
)
_NEEDS |= dict.fromkeys(["output_format", "overwrite"], "output")
_NEEDS |= dict.fromkeys(["incremental_dir", "incremental_size"], "incremental")

C = TypeVar("C", MapReduceTask, Stream)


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


def _configured(job: C, options: Namespace) -> C:
    job = job.timeout(options.timeout).skip_bad_records(options.skip_bad_records)
    if options.partitions:
        job = job.partitions(options.partitions)
    if options.incremental:
        size = size_option("--incremental-size", options.incremental_size) or USUAL_MEMO_BYTES
        job = job.incremental(folder=options.incremental_dir, max_bytes=size, verbose=True)
    for path in options.cache_file:
        job = job.add_cache_file(path)
    for path in options.cache_archive:
        job = job.add_cache_archive(path)
    return job


def _deliver(job: JobFile, task: MapReduceTask, options: Namespace) -> None:
    if options.output:
        if job.has("collator"):
            say("--output is in key order: this job's collator applies only to printed results")
        task.write_to(options.output, options.output_format or "tsv", overwrite=options.overwrite)
    elif options.json or job.has("collator"):
        print_result(job.results(task), options.json)
    else:
        task.print_to(sys.stdout.buffer)


def _may_take_rows_for_lines(error: JobError, files: FileInput | None) -> bool:
    if error.component != "mapper" or not isinstance(error.__cause__, AttributeError | TypeError):
        return False
    return files is not None and files.has_rows


def _run_task(job: JobFile, manager: Any, source: Any, options: Namespace) -> Counter[str]:
    params = dict(options.param)
    with job.prepared(manager, source, params) as prepared:
        task = _configured(job.task(prepared, options.distribute_reduce), options)
        _deliver(job, task.with_params(**params), options)
    return task.counters


def _run_pipeline(job: JobFile, source: Any, options: Namespace) -> Counter[str]:
    stream = _configured(source if options.input else source.stream(), options)
    result = job.piped(stream, dict(options.param))
    if result is None:  # it has written or stored its results itself
        if options.output or options.json:
            raise JobError("the pipeline returned nothing; return a stream, a list or a dict")
        return Counter()
    if type(result).__name__ in ("DataFrame", "Table"):
        result = _in_order(result)
    has_rows = isinstance(result, list) and result and all(isinstance(e, dict) for e in result)
    if not isinstance(result, Stream) and (options.output or has_rows) and not options.json:
        items = result.items() if isinstance(result, Mapping) else result
        result = _in_order(items if isinstance(result, Mapping | list) else [result])
    if not isinstance(result, Stream):
        print_result(result, options.json)
        return Counter()
    if options.output:
        result.write_to(options.output, options.output_format or "tsv", overwrite=options.overwrite)
    elif options.json:
        print_result(result.to_list(), as_json=True)
    else:
        result.print_to(sys.stdout.buffer)
    return result.counters


def _in_order(elements: Any) -> Stream:
    """In this process, where a stream keeps its order."""
    return LocalRunner().stream(elements)


def submit(options: Namespace) -> None:
    _check_options(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    job, files = JobFile(options.job), None
    if options.output_format == "parquet" and not job.has("pipeline"):
        raise ConfigError("--output-format parquet needs a job that defines a `pipeline`")
    if options.input:  # before any cluster starts, so that a wrong path fails at once
        settings = input_options(options)
        settings["types"] = job.types | (options.types or {})
        files = FileInput(options.input, reader=job.reader, shared=options.shared_input, **settings)
    with _runner(options) as manager, delivering():
        if files is None:
            source = _input_cache(manager, options.cache)
        else:
            source = stream_of_files(getattr(manager, "gateway", manager), files)
        try:
            if job.has("pipeline"):
                counters = _run_pipeline(job, source, options)
            else:
                counters = _run_task(job, manager, source, options)
        except JobError as error:
            if not options.format and _may_take_rows_for_lines(error, files):
                raise JobError(
                    f"{error}\nCSV and JSON rows are dicts; --format text gives lines"
                ) from None
            raise
        sys.stdout.flush()
    for name, count in sorted(counters.items()):
        if not name.startswith("gridnode."):
            say(f"counter {name}: {count:,}")
