"""`store_in`: a job's results as a fill."""

import asyncio

from ...transport.errors import CacheChangedError, JobError, LinkError, NoQuorumError
from ...transport.wire.frames import Done, Failure, expect
from ..fills import Fill, FillSpec
from ..messages.caller import JobDone, MayStore
from ..messages.tasks import StageOutput
from .job import Master
from .scheduler import Attempt


async def store(master: Master, spec: FillSpec) -> JobDone:
    async with master.grid.fill(spec) as fill:
        master.plan.store_segments = fill.staging.segments
        master.plan.store_version = fill.staging.version
        await master.drive()
        while not await _stage(master, fill):
            await fill.start_over()  # a second run may give other keys
            await master.drive()
        await master.finish()
        done = master.summary()
        await _check_count(master, fill, done)
        expect(await master.caller.request(MayStore(fill.ticket(), done)), Done)
        master.is_committing = True
        await fill.commit()
        return done


async def _check_count(master: Master, fill: Fill, done: JobDone) -> None:
    """Results that are one key to the cache would have overwritten each other."""
    staging = fill.staging
    try:
        counts = await master.grid.count(staging.cache, range(staging.segments), staging.pin)
    except CacheChangedError as error:
        raise LinkError("the job's master was out of its cluster for a time") from error
    if sum(n for n, _ in counts.values()) != done.counters.get("gridnode.reduce_output_records", 0):
        raise JobError(
            "keys that were reduced apart are one key in a cache, as a date and numpy's are; "
            "emit keys of one type"
        )


async def _stage(master: Master, fill: Fill) -> bool:
    """False if some results went with their node, and the job must go on."""
    attempts = list(master.scheduler.results.values())
    tasks = [asyncio.create_task(_stage_output(master, fill, attempt)) for attempt in attempts]
    try:
        staged = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    for attempt, is_staged in zip(attempts, staged, strict=True):
        if not is_staged:
            master.note_setback("its results keep being lost before they are stored")
            master.scheduler.result_lost(attempt)
    return all(staged)


async def _stage_output(master: Master, fill: Fill, attempt: Attempt) -> bool:
    order = StageOutput(master.job.id, attempt.number, fill.staging)
    try:
        reply = await master.grid.request(attempt.node, order)
        if isinstance(reply, Failure):
            raise reply.error()
    except (LinkError, NoQuorumError, CacheChangedError):
        return False
    return isinstance(reply, Done)
