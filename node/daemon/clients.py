"""The links from callers, and which service each of their messages is for."""

from ...mapreduce.agent.service import Service
from ...mapreduce.fills import SettleFill, StartFill
from ...mapreduce.messages.caller import Submit
from ...mapreduce.messages.status import CancelJob, ListActivity
from ...transport.errors import LinkError
from ...transport.wire.frames import KEEPALIVE, Message
from ...transport.wire.link import Link
from ..messages import AskCommand, AskDeclareDead, AskStatus, Describe
from ..operations import Request
from .cache_service import CacheService
from .driver import CoreDriver, now
from .operator_service import OperatorService

_KEEPALIVE_S = 0.5
_CLIENT_BUFFER_BYTES = 8 << 20


class Clients:
    def __init__(
        self, driver: CoreDriver, caches: CacheService, jobs: Service, operator: OperatorService
    ) -> None:
        self._driver, self._caches, self._jobs, self._operator = driver, caches, jobs, operator
        self._tickets: dict[Link, int] = {}  # of each one's latest request, or zero
        self._kept_alive_at = 0.0
        self._is_open = True

    def turn_away(self) -> None:
        """Hang up without a word, so that callers take their jobs and operations elsewhere."""
        self._is_open = False
        for link in list(self._tickets):
            link.abort()

    def add(self, link: Link) -> None:
        if not self._is_open:
            link.abort()
            return
        self._tickets[link] = 0
        link.hand_to(self._on_message)
        link.transport.set_write_buffer_limits(_CLIENT_BUFFER_BYTES)
        # A caller that hung up has tried elsewhere, so its operation must not be sent on late.
        link.when_closed(lambda: self._driver.cancel(self._tickets.pop(link)))

    def tick(self) -> None:
        if now() - self._kept_alive_at >= _KEEPALIVE_S:
            self._kept_alive_at = now()
            for link, ticket in self._tickets.items():
                if link.is_serving or self._driver.is_open(ticket):
                    link.write(KEEPALIVE, 0, None)

    def _on_message(self, link: Link, call: int, message: Message) -> None:
        if type(message) is Request:
            self._tickets[link] = self._caches.submit(link, call, message)
        else:
            link.serve(call, self._answer(link, call, message))

    async def _answer(self, link: Link, call: int, message: Message) -> Message:
        match message:
            case Submit(job):
                return await self._jobs.lead(job, link, call)
            case Describe():
                return await self._caches.describe()
            case AskCommand(action):
                return await self._caches.command(action)
            case StartFill(spec):
                return await self._caches.load(spec, link)
            case SettleFill(receipt):
                return await self._caches.settle(receipt)
            case AskStatus():
                return await self._operator.status()
            case AskDeclareDead(names):
                return await self._operator.declare_dead(names)
            case ListActivity():
                return await self._operator.activity()
            case CancelJob(job):
                return await self._operator.cancel(job)
        raise LinkError(f"a client may not send {type(message).__name__}")
