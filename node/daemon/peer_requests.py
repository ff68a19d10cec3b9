"""Requests to other nodes, outside the core: about jobs, and for status."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable

from ...membership.standing import Standing
from ...transport.errors import GridError, LinkError
from ...transport.network.mesh import Mesh
from ...transport.wire.frames import Message

_ANSWER_TIMEOUT_S = 2.0


class PeerRequests:
    def __init__(
        self, standing: Standing, mesh: Mesh, answer_here: Callable[[Message], Awaitable[Message]]
    ) -> None:
        self._standing, self._mesh, self._answer_here = standing, mesh, answer_here
        self._awaited: dict[asyncio.Timeout, int] = {}  # the node that each request awaits

    def tick(self) -> None:
        # The link to a frozen node never closes by itself.
        for limit, node in list(self._awaited.items()):
            if not self._standing.peers.can_hear(node):
                del self._awaited[limit]
                limit.reschedule(0)

    async def request(self, node: int, message: Message) -> Message:
        """Raises `LinkError` if the node cannot be reached. It may be this one."""
        if node == self._standing.me.id:
            return await self._answer_here(message)
        if node not in self._mesh.links:
            raise LinkError("there is no link to that node")
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._awaited[limit] = node
                return await self._mesh.links[node].request(message)
        except TimeoutError:
            raise LinkError("that node has gone silent") from None
        finally:
            self._awaited.pop(limit, None)

    async def ask_members(self, question: Message) -> dict[int, Message]:
        standing, view = self._standing, self._standing.view
        members = {standing.me.id, *(view.ids if view else ())}
        return await self.ask(filter(standing.peers.can_hear, members), question)

    async def ask(self, nodes: Iterable[int], question: Message) -> dict[int, Message]:
        """The answers of those that answer in good time."""
        answers: dict[int, Message] = {}

        async def ask(member: int) -> None:
            with contextlib.suppress(GridError, TimeoutError):
                async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                    answers[member] = await self.request(member, question)

        await asyncio.gather(*map(ask, nodes))
        return answers
