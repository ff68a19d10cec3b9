import asyncio

import pytest

from gridnode.mapreduce.agent.broadcasts import Broadcasts
from gridnode.mapreduce.agent.shuffle import ShuffleSpace
from gridnode.mapreduce.messages.tasks import FetchChunks
from gridnode.mapreduce.messages.worker import Chunks
from gridnode.mapreduce.spec import TO_ALL

SENT = [bytes([n]) * 100 for n in range(5)]


@pytest.mark.parametrize("memory_bytes", [0, 250, 1 << 20])
def test_a_broadcast_travels_once_for_all_of_a_nodes_workers(tmp_path, memory_bytes):
    asked = []

    async def fetch(node, request):
        asked.append(request.start)
        await asyncio.sleep(0)
        return Chunks([SENT[request.start]], request.start == len(SENT) - 1)

    async def read(broadcasts):
        chunks = []
        while True:
            fetched = await broadcasts.fetch(1, FetchChunks("job", 7, TO_ALL, len(chunks)))
            chunks += fetched.chunks
            if fetched.is_last:
                return chunks

    async def run():
        broadcasts = Broadcasts(ShuffleSpace(memory_bytes, tmp_path, "A"), fetch)
        cancelled, *others = (asyncio.create_task(read(broadcasts)) for _ in range(4))
        await asyncio.sleep(0)
        cancelled.cancel()  # the one that began the copy
        return [*await asyncio.gather(*others), await read(broadcasts)]

    assert asyncio.run(run()) == [SENT] * 4
    assert asked == [0, 1, 2, 3, 4]
