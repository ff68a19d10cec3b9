"""Takes a caller's requests straight to their primaries, which saves each a hop.

It is only a shortcut. After any trouble the request goes by the caller's own node, and the retry
record keeps a write from applying twice.
"""

import ssl
import time
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from ...transport.errors import GridError, LinkError, NoQuorumError, OutcomeUnknownError
from ...transport.wire.blocking import BlockingLink, dial
from ...transport.wire.frames import REQUEST, Failure, Message
from ...transport.wire.hello import Address
from ..codec import CODEC
from ..operations import AnyOperation, AskRoutes, Request, Results, Routes

_OPERATIONS_BEFORE_ROUTES = 16  # for fewer, more links are not worth their handshakes
_MAX_CACHES = 256
_MAX_LINKS = 16  # of one session
_DIAL_S, _SHUN_S = 0.5, 30.0

Links = dict[Address, BlockingLink]  # one session's


def close_all(links: Links) -> None:
    while links:
        links.popitem()[1].close()


class DirectRoutes:
    def __init__(
        self, cluster: str, tls: ssl.SSLContext, ask: Callable[[Message], Message]
    ) -> None:
        self._cluster, self._tls, self._ask = cluster, tls, ask
        self._routes: dict[str, Routes] = {}  # by cache
        self._operations: Counter[str] = Counter()  # since each cache last had routes
        self._shunned_until: dict[Address, float] = {}

    def exchange(self, links: Links, request: Request) -> list[Message] | None:
        """None if the request must go the usual way. It is marked if that is to send it again."""
        if len(request.operations) != 1 and request.is_read:
            return None  # one node must settle which filling it reads
        routes = self._routes.get(request.cache) or self._learn(request)
        if routes is None or len(routes.primaries) != request.segment_count:
            return None
        shares: dict[Address | None, dict[int, AnyOperation]] = {}
        for segment, operation in request.operations.items():
            shares.setdefault(routes.primaries[segment], {})[segment] = operation
        parts: list[tuple[BlockingLink, dict[int, AnyOperation]]] = []
        for address, operations in shares.items():
            if address is None or (link := self._link(links, address, request)) is None:
                return None
            parts.append((link, operations))
        try:
            replies = _converse(parts, request, routes)
        except LinkError:
            replies = None
            request.resent = True
        if replies is None:
            self._forget(links)
        return replies

    def _forget(self, links: Links) -> None:
        self._routes, self._operations = {}, Counter()
        close_all(links)

    def _learn(self, request: Request) -> Routes | None:
        cache = request.cache
        self._operations[cache] += len(request.operations)
        if self._operations[cache] < _OPERATIONS_BEFORE_ROUTES:
            return None
        self._operations[cache] = 0
        routes = self._ask(AskRoutes(cache))
        if not isinstance(routes, Routes):
            return None
        if len(self._routes) > _MAX_CACHES:  # each fill has a cache of its own
            self._routes, self._operations = {}, Counter()
        self._routes[cache] = routes
        return routes

    def _link(self, links: Links, address: Address, request: Request) -> BlockingLink | None:
        if (link := links.get(address)) is not None:
            # A loss from before a write began must not put its outcome in doubt.
            if request.is_read or not link.has_ended():
                return link
            self._forget(links)
            return None
        if len(links) >= _MAX_LINKS or time.monotonic() < self._shunned_until.get(address, 0):
            return None
        try:
            link, hello = dial(address, self._cluster, self._tls, CODEC, _DIAL_S)
        except GridError:
            self._shunned_until[address] = time.monotonic() + _SHUN_S
            self._forget(links)
            return None
        link.socket.settimeout(hello.failure_timeout_s + 1)
        links[address] = link
        return link


def _converse(
    parts: list[tuple[BlockingLink, dict[int, AnyOperation]]], request: Request, routes: Routes
) -> list[Message] | None:
    for link, operations in parts:
        link.write(REQUEST, 1, replace(request, operations=operations, topology=routes.topology))
    replies = [reply for link, _ in parts for reply in link.read_replies()]
    troubles = [reply for reply in replies if type(reply) is not Results]
    if not troubles:
        return replies
    errors = [each.error() for each in troubles if isinstance(each, Failure)]
    is_in_doubt = any(isinstance(error, OutcomeUnknownError) for error in errors)
    is_cut_off = any(isinstance(error, NoQuorumError) for error in errors)
    if len(errors) == len(troubles) and not is_in_doubt and not is_cut_off:
        return replies  # any node would say the same
    request.resent = is_in_doubt or len(troubles) < len(replies)
    return None
