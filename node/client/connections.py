"""A caller's links to a cluster. It talks to one node, and turns to another if that one goes."""

import contextlib
import functools
import os
import random
import weakref
from collections.abc import Iterator, Mapping
from typing import Protocol

from ...membership.catalog import CacheAction, Clear, Create, KeepHistory, fill_of, no_such_cache
from ...membership.pins import Pin, restarted
from ...transport.errors import (
    GridError,
    LinkError,
    NoClusterError,
    NoSuchCacheError,
    OutcomeUnknownError,
    RefusedError,
)
from ...transport.host.forks import between_forks
from ...transport.wire.blocking import BlockingLink, dial
from ...transport.wire.frames import Done, Failure, Message, expect
from ...transport.wire.hello import Address, Hello
from ..codec import CODEC
from ..config.model import Config
from ..messages import AskCommand, Describe, Description
from ..operations import Operation, R, Request, gather
from .direct import DirectRoutes, Links, close_all
from .finding import find_node
from .holding import HeldCaches
from .reading import CacheReader

SEARCH_S = 2.0
_MAX_IDLE_LINKS = 32
MAX_FAILOVERS = 8
_PEERS_TRIED, _TRY_S = 4, 0.25


def new_session_id() -> int:
    return int.from_bytes(os.urandom(8)) >> 1 | 1


def kept_breaking() -> NoClusterError:
    return NoClusterError(f"the connection to the cluster broke {MAX_FAILOVERS} times")


def in_doubt(request: Request, error: GridError) -> GridError:
    """What an error on the caller's own side means for a request."""
    if request.resent and not request.is_read and not fill_of(request.cache):
        return OutcomeUnknownError(f"the write may or may not have been applied: {error}")
    return error


class _Dependant(Protocol):
    def close(self) -> None: ...


class _Session:
    """One thread's turn at a link. Its id and serial let a primary recognise a retry."""

    def __init__(self) -> None:
        self.id = new_session_id()
        self.serial = 0
        self.link: BlockingLink | None = None
        self.address: Address = ("", 0)
        self.direct: Links = {}

    def hang_up(self) -> None:
        close_all(self.direct)
        if self.link is not None:
            self.link.close()
            self.link = None


def _hang_up(sessions: list[_Session]) -> None:
    while sessions:
        sessions.pop().hang_up()


class Connections:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.lineage = 0
        self.opened: dict[str, int] = {}  # the lineage in which each cache in use was last seen
        self.dependants: dict[object, _Dependant] = {}  # which are closed with it
        self._only_lineage = 0
        with between_forks:
            self._tls = config.secret().client_tls
        self._direct = DirectRoutes(config.cluster, self._tls)
        self._idle: list[_Session] = []
        weakref.finalize(self, _hang_up, self._idle).atexit = False
        own = weakref.proxy(self)  # with no cycle, a private cluster ends as soon as it is dropped
        self._held = HeldCaches(lambda: own.own_link()[0], lambda action: own.command(action))
        self._pid = os.getpid()
        self._is_closed = self._takes_any_node = False
        self._known: list[Address] = []  # the node in use first, then its peers

    def open(self, node: str | Address | None, search_s: float = SEARCH_S) -> None:
        """Reach the node of this name or address, or any."""
        session, self._takes_any_node = _Session(), node is None
        self._connect(session, node, search_s)
        self._idle.append(session)

    @property
    def identity(self) -> object:
        return self.config.cluster

    @property
    def is_private(self) -> bool:
        return self.config.private_key is not None

    def close(self) -> None:
        self._held.close()
        self._is_closed = True
        for dependant in list(self.dependants.values()):
            dependant.close()
        _hang_up(self._idle)

    def check_open(self) -> None:
        if self._is_closed:
            raise NoClusterError("this CacheManager has been stopped")

    def own_link(self, lost: Address | None = None) -> tuple[BlockingLink, Address]:
        """For its taker to close. The node at which the last was lost is tried last."""
        session = _Session()
        if lost is not None:
            session.address = lost
            self._lost(session)
        return self._link(session), session.address

    def _take(self) -> _Session:
        self.check_open()
        if self._pid != os.getpid():  # a forked child must not speak on its parent's links
            self._pid = os.getpid()
            self._idle.clear()
        try:
            return self._idle.pop()
        except IndexError:
            return _Session()

    def _give_back(self, session: _Session) -> None:
        if self._is_closed or len(self._idle) >= _MAX_IDLE_LINKS:
            session.hang_up()
        else:
            self._idle.append(session)

    def _link(self, session: _Session) -> BlockingLink:
        if session.link is not None and session.address != self._known[0]:
            session.hang_up()  # another thread has found that node gone
        if session.link is not None:
            return session.link
        link = self._connect(session, None, SEARCH_S)
        if self._only_lineage not in (0, self.lineage):
            description = expect(link.request(Describe()), Description)
            if self._only_lineage not in description.lineages:
                raise restarted()
        return link

    def _drop_if_ended(self, session: _Session) -> None:
        if session.link is not None and session.link.has_ended():
            self._lost(session)

    def _lost(self, session: _Session) -> None:
        session.hang_up()
        others = [address for address in self._known if address != session.address]
        self._known = [*others, session.address]

    @contextlib.contextmanager
    def connection(self) -> Iterator[BlockingLink]:
        session = self._take()
        self._drop_if_ended(session)
        try:
            yield self._link(session)
        except LinkError:
            self._lost(session)
            raise
        except BaseException:
            session.hang_up()
            raise
        self._give_back(session)

    def ask(self, message: Message) -> Message:
        """For questions that do no harm if asked twice."""
        for _ in range(MAX_FAILOVERS):
            with contextlib.suppress(LinkError), self.connection() as link:
                return link.request(message)
        raise kept_breaking()

    def describe(self) -> Description:
        description = expect(self.ask(Describe()), Description)
        self.lineage = description.lineages[0]
        return description

    def refuse_restarts(self) -> None:
        """For work of several steps, which must not go on in a cluster that has lost the first."""
        self._only_lineage = self.lineage or self.describe().lineages[0]

    def reopen(self, cache: str) -> bool:
        if self.opened.get(cache) in (None, self.lineage):
            return False
        if self.opened[cache] in self.describe().lineages:
            self.opened[cache] = self.lineage
            return False
        self.command(Create(cache))
        self.opened[cache] = self.lineage
        return True

    def member_workers(self) -> dict[str, int]:
        return {member.name: member.workers for member in self.describe().members}

    def _reader(self, cache: str) -> CacheReader:
        caches = self.describe().caches
        if cache not in caches:
            raise no_such_cache(cache, caches)
        count = caches[cache].layout.segment_count
        return CacheReader(cache, count, functools.partial(self.perform, cache, count))

    def bytes_in(self, cache: str) -> int:
        try:
            return self._reader(cache).rough_size()
        except GridError:  # a job over it will say so, if that lasts
            return 2**62

    def hold_cache(self, name: str) -> CacheReader:
        self._held.hold(name)
        self.command(Create(name))
        return self._reader(name)

    def release_cache(self, name: str) -> None:
        self._held.release(name)

    def command(self, action: CacheAction) -> None:
        if isinstance(action, Create | KeepHistory):
            reply = self.ask(AskCommand(action))
        else:
            try:
                with self.connection() as link:
                    reply = link.request(AskCommand(action))
            except LinkError as error:
                raise OutcomeUnknownError(
                    f"the change may or may not have been made: {error}"
                ) from None
        try:
            expect(reply, Done)
        except NoSuchCacheError:
            if not (isinstance(action, Clear) and self.reopen(action.name)):
                raise

    def perform(
        self,
        cache: str,
        segment_count: int,
        operations: Mapping[int, Operation[R]],
        pin: Pin | None,
    ) -> dict[int, R]:
        """Fills in what the pin leaves blank."""
        lineage, request = self.opened.get(cache), Request.of(cache, segment_count, operations, pin)
        try:
            results = gather(self._replies(request), operations, pin)
        except NoSuchCacheError:
            self.describe()  # for the lineage
            # Another thread may have reopened it since.
            if not self.reopen(cache) and self.opened.get(cache) == lineage:
                raise
            results = gather(self._replies(request), operations, pin)
        if lineage not in (None, self.lineage) and self.lineage:
            self.opened[cache] = self.lineage
        return results

    def _replies(self, request: Request) -> list[Message]:
        session, is_read = self._take(), request.is_read
        session.serial += 1
        request.session, request.serial, request.resent = session.id, session.serial, False
        try:
            replies = self._direct.exchange(session.direct, request, is_read)
            if replies is None:
                replies = self._exchange(session, request)
                self._learn_routes(session, request, replies)
        except BaseException as error:
            session.hang_up()
            if isinstance(error, GridError):
                raise in_doubt(request, error) from None
            raise
        self._give_back(session)
        return replies

    def _learn_routes(self, session: _Session, request: Request, replies: list[Message]) -> None:
        if session.link is not None and type(replies[-1]) is not Failure:
            try:
                self._direct.learn(session.link, request)
            except LinkError:  # the request itself has succeeded
                self._lost(session)

    def _exchange(self, session: _Session, request: Request) -> list[Message]:
        """Each try asks for all segments, so only the replies to the last one count."""
        if request.pin is not None and request.resent:
            request.pin.fill_in(self.lineage)
        if request.pin is not None or not request.is_read:
            self._drop_if_ended(session)  # a loss from before it began is none of its concern
        for tries_left in reversed(range(MAX_FAILOVERS)):
            lineage = 0
            try:
                link, lineage = self._link(session), self.lineage
                replies = link.request_in_parts(request)
                last = replies[-1]
                if type(last) is not Failure or not last.is_cut_off:
                    return replies
                if not (tries_left and self._find_majority(session)):
                    return replies
                request.resent |= isinstance(last.error(), OutcomeUnknownError)
            except LinkError:
                request.resent = True
                self._lost(session)
            if request.pin is not None:
                request.pin.fill_in(lineage)
        raise kept_breaking()

    def turn_to_majority(self) -> bool:
        if not self._takes_any_node:
            return False
        session = self._take()
        session.hang_up()
        session.address = self._known[0]
        has_turned = self._find_majority(session)
        self._give_back(session)
        return has_turned

    def _find_majority(self, session: _Session) -> bool:
        """A caller that asked for no node in particular leaves one that is cut off, if it can."""
        if not self._takes_any_node:
            return False
        others = [address for address in self._known if address != session.address]
        for address in random.sample(others, min(len(others), _PEERS_TRIED)):
            with contextlib.suppress(LinkError, RefusedError):
                link, hello = dial(address, self.config.cluster, self._tls, CODEC, _TRY_S)
                if hello.has_quorum and self._only_lineage in (0, hello.lineage):
                    session.hang_up()
                    self._adopt(session, address, link, hello)
                    return True
                link.close()
        return False

    def _connect(
        self, session: _Session, wanted: str | Address | None, search_s: float
    ) -> BlockingLink:
        return self._adopt(
            session, *find_node(self.config, self._tls, wanted, self._known, search_s)
        )

    def _adopt(
        self, session: _Session, address: Address, link: BlockingLink, hello: Hello
    ) -> BlockingLink:
        self.lineage = hello.lineage
        self._known = [address, *(peer for peer in hello.peers if peer != address)]
        session.link, session.address = link, address
        return link
