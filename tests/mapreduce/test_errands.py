"""What a worker asks of its node once its task is over."""

import asyncio

import pytest

from gridnode.mapreduce.agent.errands import Errands
from gridnode.mapreduce.agent.feeds import OutputLostError, shuffle_feed
from gridnode.mapreduce.messages.tasks import TaskInput
from gridnode.mapreduce.messages.worker import NextInput, PutChunks
from gridnode.transport.wire.frames import Failure


class WorkerLink:
    def serve(self, call, work):
        self.answer = asyncio.create_task(work)


def ask(errands, request):
    errands.on_request(link := WorkerLink(), 1, request)
    return link.answer


def errands_of_a_reducer(taken):
    """The output that it is to reduce is gone."""

    async def fetch(node, request):
        return None

    async def put(chunks):
        taken.extend(chunks)

    feed = shuffle_feed(fetch, "job", TaskInput(partition=0, outputs=[(1, 7)]))
    return Errands({0: feed}, None, put, None, None), feed


async def test_errands_that_had_not_begun_when_the_task_was_stopped_are_refused():
    errands, feed = errands_of_a_reducer(taken := [])
    answers = ask(errands, NextInput(0)), ask(errands, PutChunks([(0, b"late")]))
    await errands.stop()
    await feed.aclose()
    assert [type(each) for each in await asyncio.gather(*answers)] == [Failure, Failure]
    assert taken == []


async def test_a_worker_that_asks_again_after_a_failure_is_refused_and_the_cause_stays():
    errands, _ = errands_of_a_reducer([])
    for _ in range(2):
        assert isinstance(await ask(errands, NextInput(0)), Failure)
    with pytest.raises(OutputLostError) as lost:
        errands.check()
    assert lost.value.attempt == 7
