"""Commands that list, show and stop jobs."""

import json
from argparse import Namespace

import msgspec

from ...mapreduce.failures import stack_lines
from ...mapreduce.messages.status import (
    Activity,
    AskReport,
    CancelJob,
    JobReport,
    JobStatus,
    JobSummaries,
    JobSummary,
    ListActivity,
    ListJobs,
    Report,
    StageReport,
    TaskSample,
)
from ...transport.errors import printable
from ...transport.wire.frames import Done, expect
from .common import connect, print_table, say, show_bytes, show_time

_TASKS_SHOWN = 20
_STAGE_HEADING = "stage", "done", "rows in", "bytes in", "rows out", "bytes out", "task s", "skew"


def jobs(options: Namespace) -> None:
    with connect(options) as manager:
        ask = manager.gateway.ask
        if options.job:
            answer, show = expect(ask(AskReport(printable(options.job))), Report).report, _show_job
        elif options.all:
            answer, show = expect(ask(ListJobs()), JobSummaries).jobs, _show_all
        else:
            activity = expect(ask(ListActivity()), Activity)
            answer, show = activity.jobs, _show_running
            if activity.silent:
                say(f"no answer from {activity.silent}, so any jobs that are led there are missing")
    if options.json:
        print(json.dumps(msgspec.to_builtins(answer), indent=2))
    else:
        show(answer)  # pyright: ignore[reportArgumentType] (they were chosen together)


def _show_running(running: list[JobStatus]) -> None:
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


def _show_all(summaries: list[JobSummary]) -> None:
    rows = [
        (
            j.id,
            j.title,
            j.state,
            show_time(j.started),
            f"{j.seconds:.1f}",
            j.master,
            j.input,
            j.error[:100],
        )
        for j in summaries
    ]
    print_table([("id", "job", "state", "started", "seconds", "master", "input", ""), *rows])


def _stage_row(stage: StageReport) -> tuple[object, ...]:
    out = "" if stage.bytes_out is None else show_bytes(stage.bytes_out)
    return (
        *(stage.name, f"{stage.done}/{stage.total}"),
        *(stage.records_in, show_bytes(stage.bytes_in), stage.records_out, out),
        *(f"{stage.task_seconds:.1f}", f"{stage.skew:.2f}" if stage.skew else ""),
    )


def _show_job(report: JobReport) -> None:
    job = report.summary
    print(f"job {job.id} ({job.title}), over {job.input}")
    print(f"{job.state}; {job.seconds:.1f} s from {show_time(job.started)}", end="; ")
    print(f"{job.submitter} through {job.master}\n")
    print_table([_STAGE_HEADING, *map(_stage_row, report.stages)])
    for stage in report.stages:
        if stage.splits_reused is not None:
            print(
                f"stage {stage.name} has reused {stage.splits_reused:,} of {stage.total:,} splits"
            )
    _show_samples("running now", report.running)
    _show_samples("the slowest records", report.slowest)
    for name, count in sorted(report.counters.items()):
        if not name.startswith("gridnode."):
            print(f"counter {name}: {count:,}")
    if report.error:
        print(f"\n{report.error}")


def _show_samples(heading: str, samples: list[TaskSample]) -> None:
    if samples:
        print(f"\n{heading}:")
    for sample in samples[:_TASKS_SHOWN]:
        length = f", for {sample.seconds:.0f} s or more" if sample.seconds >= 1 else ""
        record = f", on {sample.record}" if sample.record else ""
        print(f"node {sample.node}, stage {sample.stage}: {sample.component}{record}{length}")
        for line in stack_lines(sample.stack):
            print(line)
    if len(samples) > _TASKS_SHOWN:
        print(f"and {len(samples) - _TASKS_SHOWN} more tasks, which --json shows")


def cancel(options: Namespace) -> None:
    with connect(options) as manager:
        expect(manager.gateway.ask(CancelJob(printable(options.job))), Done)
    say(f"cancelled {options.job}")
