"""The links from callers, and which service each of their messages is for."""

import functools

from ...mapreduce.agent.service import Service
from ...mapreduce.fills import SettleFill, StartFill
from ...mapreduce.messages.caller import Submit
from ...mapreduce.messages.status import (
    AskReport,
    CancelJob,
    JobSummaries,
    ListActivity,
    ListJobs,
    Report,
    Verdict,
)
from ...transport.errors import LinkError
from ...transport.wire.frames import KEEPALIVE, Message
from ...transport.wire.link import Link
from ..messages import AskCommand, AskDeclareDead, AskShutdown, AskStatus, Describe, HoldCaches
from ..operations import AskRoutes, Request
from .admission import Admission
from .cache_service import CacheService
from .driver import now
from .job_finder import JobFinder
from .operator_service import OperatorService

_KEEPALIVE_S = 0.5


class Clients:
    def __init__(
        self,
        admission: Admission,
        caches: CacheService,
        jobs: Service,
        operator: OperatorService,
        finder: JobFinder,
    ) -> None:
        self._admission, self._caches = admission, caches
        self._jobs, self._operator, self._finder = jobs, operator, finder
        self._links: set[Link] = set()
        self._kept_alive_at = 0.0
        self._is_open = True

    def turn_away(self) -> None:
        """Hang up without a word, so that callers take their jobs and operations elsewhere."""
        self._is_open = False
        self._caches.forget_holders()
        for link in list(self._links):
            link.abort()

    def add(self, link: Link) -> None:
        if not self._is_open:
            link.abort()
            return
        self._links.add(link)
        link.hand_to(self._on_message)
        link.hold_long_requests(self._on_long_request)
        link.when_closed(functools.partial(self._links.remove, link))
        link.when_closed(functools.partial(self._caches.cancel, link))

    def tick(self) -> None:
        self._admission.tick(now())
        if now() - self._kept_alive_at >= _KEEPALIVE_S:
            self._kept_alive_at = now()
            for link in self._links:
                if link.is_serving or self._caches.is_serving(link):
                    link.write(KEEPALIVE, 0, None)

    def _on_long_request(self, link: Link, length: int) -> None:
        self._admission.ask(link, length, link.go_on_reading)

    def _on_message(self, link: Link, call: int, message: Message) -> None:
        if type(message) is Request:
            self._caches.submit(link, call, message)
        else:
            self._admission.release(link)
            link.serve(call, self._answer(link, call, message))

    async def _answer(self, link: Link, call: int, message: Message) -> Message:
        match message:
            case Submit(job):
                return await self._jobs.lead(job, link, call)
            case Describe():
                return await self._caches.describe()
            case AskRoutes(cache):
                return await self._caches.routes(cache)
            case AskCommand(action):
                return await self._caches.command(action)
            case HoldCaches(names):
                return self._caches.hold(link, names)
            case StartFill(spec):
                return await self._caches.load(spec, link)
            case SettleFill(receipt):
                return await self._caches.settle(receipt)
            case AskStatus():
                return await self._operator.status()
            case AskDeclareDead(names):
                return await self._operator.declare_dead(names)
            case AskShutdown():
                return await self._operator.shutdown()
            case ListActivity():
                return await self._operator.activity()
            case ListJobs():
                return JobSummaries(await self._finder.summaries())
            case AskReport(job):
                return Report(await self._finder.report(job))
            case Verdict():
                return await self._finder.pass_on(message)
            case CancelJob(job):
                return await self._operator.cancel(job)
        raise LinkError(f"a client may not send {type(message).__name__}")
