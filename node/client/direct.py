"""Takes a caller's requests straight to their primaries, which saves each a hop.

It is only a shortcut. After any trouble the request goes by the caller's own node, and the retry
record keeps a write from applying twice.
"""

import ssl
import time
from collections import Counter

from msgspec.structs import replace

from ...transport.errors import GridError, LinkError, OutcomeUnknownError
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
    def __init__(self, cluster: str, tls: ssl.SSLContext) -> None:
        self._cluster, self._tls = cluster, tls
        self._routes: dict[str, Routes] = {}  # by cache
        self._operations: Counter[str] = Counter()  # since each cache last had routes
        self._shunned_until: dict[Address, float] = {}

    def exchange(self, links: Links, request: Request, is_read: bool) -> list[Message] | None:
        """None if the request must go the usual way. It is marked if that is to send it again."""
        operations = request.operations
        if is_read and len(operations) != 1:
            return None  # one node must settle which filling it reads
        routes = self._routes.get(request.cache)
        if routes is None or len(routes.primaries) != request.segment_count:
            return None
        request.topology = routes.topology
        try:
            if len(operations) == 1:
                (segment,) = operations
                link = self._link(links, routes.primaries[segment], is_read)
                replies = link and link.request_in_parts(request)
            else:
                replies = self._write_to_several(links, request, routes)
        except LinkError:
            request.resent = True
            self._forget(links)
            return None
        finally:
            request.topology = None
        if not replies or (len(replies) == 1 and type(replies[0]) is Results):
            return replies
        return self._judge(links, request, replies)

    def _write_to_several(
        self, links: Links, request: Request, routes: Routes
    ) -> list[Message] | None:
        shares: dict[Address | None, dict[int, AnyOperation]] = {}
        for segment, operation in request.operations.items():
            shares.setdefault(routes.primaries[segment], {})[segment] = operation
        parts: list[tuple[BlockingLink, Request]] = []
        for address, operations in shares.items():
            if (link := self._link(links, address, is_read=False)) is None:
                return None
            parts.append((link, replace(request, operations=operations)))
        for link, part in parts:
            link.write(REQUEST, 1, part)
        return [reply for link, _ in parts for reply in link.read_replies()]

    def _judge(
        self, links: Links, request: Request, replies: list[Message]
    ) -> list[Message] | None:
        troubles = [reply for reply in replies if type(reply) is not Results]
        failures = [each for each in troubles if isinstance(each, Failure)]
        if len(failures) == len(troubles) and not any(each.is_cut_off for each in failures):
            return replies  # any node would say the same
        is_in_doubt = any(isinstance(each.error(), OutcomeUnknownError) for each in failures)
        request.resent = is_in_doubt or len(troubles) < len(replies)
        self._forget(links)
        return None

    def _forget(self, links: Links) -> None:
        self._routes, self._operations = {}, Counter()
        close_all(links)

    def learn(self, link: BlockingLink, request: Request) -> None:
        """After a request that has gone the usual way, by this link."""
        cache = request.cache
        routes = self._routes.get(cache)
        if routes is not None and len(routes.primaries) == request.segment_count:
            return
        self._operations[cache] += len(request.operations)
        if self._operations[cache] < _OPERATIONS_BEFORE_ROUTES:
            return
        if len(self._routes) > _MAX_CACHES:  # each fill has a cache of its own
            self._routes, self._operations = {}, Counter()
        self._operations[cache] = 0
        if isinstance(reply := link.request(AskRoutes(cache)), Routes):
            self._routes[cache] = reply

    def _link(self, links: Links, address: Address | None, is_read: bool) -> BlockingLink | None:
        if address is None:
            return None
        if (link := links.get(address)) is not None:
            # A loss from before a write began must not put its outcome in doubt.
            if is_read or not link.has_ended():
                return link
            self._forget(links)
            return None
        if len(links) >= _MAX_LINKS or time.monotonic() < self._shunned_until.get(address, 0):
            return None
        try:
            link, _ = dial(address, self._cluster, self._tls, CODEC, _DIAL_S)
        except GridError:
            self._shunned_until[address] = time.monotonic() + _SHUN_S
            self._forget(links)
            return None
        links[address] = link
        return link
