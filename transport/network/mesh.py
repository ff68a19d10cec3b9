"""A node's links to all other nodes, and how it comes to know of them.

Multicast, or a list of hosts, gives addresses. The node dials each one, and hears a peer only while
that link stands. So a peer counts as heard only if it can be reached too, and the link's handshake
tells which of its datagrams are new.
"""

import asyncio
import functools
import socket
import ssl
import time
from collections.abc import Iterable
from typing import Protocol

from ..errors import LinkError, RefusedError, printable
from ..host.rare_warnings import warn_rarely
from ..wire.blocking import local_socket
from ..wire.datagram import MAX_BODY_BYTES, Datagram, ReplayWindow, Role, Sealer
from ..wire.frames import Codec, Failure, Message, encode, expect
from ..wire.hello import (
    VERSION,
    Address,
    Hello,
    LocalSocket,
    check_hello,
    show_address,
    version_mismatch,
)
from ..wire.link import Link
from .multicast import Multicast
from .secret import Secret
from .sockets import Network, listener, tune_stream

_DIAL_TIMEOUT_S = 5.0
_REDIAL_PAUSE_S = 0.2
_SEED_INTERVAL_S = 0.5
_BEACON_GAP_S = 0.02
_MAX_DIALS = 1024


class Events(Protocol):
    def is_member(self) -> bool: ...
    def has_quorum(self) -> bool: ...
    def lineage(self) -> int: ...
    def local_socket(self, to_peer: bool) -> LocalSocket | None: ...
    def known_addresses(self) -> Iterable[Address]: ...
    def peer_sighted(self) -> None: ...
    def peer_linked(self, peer: int) -> None: ...
    def peer_unlinked(self, peer: int) -> None: ...
    def peer_refuses_connections(self, peer: int) -> None: ...
    def peer_incompatible(self, error: RefusedError) -> None: ...
    def peer_notice(self, peer: int, message: Message) -> None: ...
    def peer_request(self, link: Link, call: int, message: Message) -> None: ...
    def client_connected(self, link: Link) -> None: ...


class Mesh:
    def __init__(
        self,
        node: int,
        name: str | None,
        cluster: str,
        network: Network,
        secret: Secret,
        codec: Codec,
        events: Events,
        failure_timeout_s: float,
    ) -> None:
        self.links: dict[int, Link] = {}
        self._node, self._cluster, self._network = node, cluster, network
        self._secret, self._codec, self._events = secret, codec, events
        self._failure_timeout_s = failure_timeout_s
        self._listener = listener(network)
        self.port: int = self._listener.getsockname()[1]
        self.address: Address = (
            network.external_addr or network.bind_addr,
            network.external_port or self.port,
        )
        self.name = name or printable(f"{socket.gethostname()}-{self.address[1]}")
        self._sealer = Sealer(secret.datagram_key, cluster, node, self.address)
        self._multicast = Multicast(network, self._on_datagram) if network.multicast else None
        self._inbound: dict[Link, int] = {}
        self._windows: dict[int, ReplayWindow] = {}
        self._addresses: dict[int, Address] = {}
        self._dialling: set[Address] = set()
        self._tasks = asyncio.TaskGroup()
        self._beacon_at = 0.0
        self._running = False

    async def run(self) -> None:
        server = await asyncio.get_running_loop().create_server(
            lambda: Link(self._codec, self._greet),
            sock=self._listener,
            backlog=512,
            ssl=self._secret.server_tls,
            ssl_handshake_timeout=2 * _DIAL_TIMEOUT_S,
        )
        try:
            async with self._tasks:
                self._running = True
                try:
                    if self._multicast:
                        self._tasks.create_task(self._multicast.run())
                    await self._dial_listed_hosts()
                finally:
                    self._running = False
        finally:
            server.close()

    def send(self, peer: int, message: Message, is_urgent: bool) -> None:
        """Lost if there is no link: every protocol above repeats what matters."""
        if link := self.links.get(peer):
            link.notify(message, is_urgent)

    def broadcast(self, message: Message) -> None:
        if self._multicast:
            body = encode(message)
            fits = len(body) <= MAX_BODY_BYTES
            self._multicast.send(self._sealer.seal(self._role(), body if fits else b""))
            if fits and not self._network.initial_hosts:
                return
        for link in list(self.links.values()):
            link.notify(message, is_urgent=True)

    def accept(self, link: Link) -> None:
        """From a peer on this host, which has shown that it holds the key."""
        link.hand_to(self._greet)

    def drop(self, peer: int) -> None:
        """Close both links, so that whatever waits on the peer fails now."""
        for link, linked_peer in list(self._inbound.items()):
            if linked_peer == peer:
                link.abort()
        if peer in self.links:
            self.links[peer].abort()

    def _role(self) -> Role:
        return Role.MEMBER if self._events.is_member() else Role.JOINER

    def _hello(self) -> Hello:
        return Hello(
            VERSION,
            self._cluster,
            self._node,
            self.name,
            self.address,
            self._sealer.sent,
            tuple(self._addresses.values()),
            self._failure_timeout_s,
            self._events.has_quorum(),
            self._events.lineage(),
        )

    def _on_datagram(self, data: bytes) -> None:
        datagram = self._sealer.open(data)
        if datagram is None or datagram.sender == self._node:
            return
        if not datagram.authentic:
            if datagram.role != Role.CLIENT:
                who = show_address(datagram.address)
                warn_rarely("key", f"ignoring {who}: it has this cluster's name but another key")
        elif datagram.role == Role.CLIENT:
            self._beacon()
        elif datagram.version != VERSION:
            self._on_other_version(datagram)
        elif datagram.sender not in self._windows:
            self._events.peer_sighted()
            self._dial(datagram.address)
        elif self._windows[datagram.sender].admit(datagram.counter) and datagram.body:
            try:
                message = self._codec.decode(datagram.body)
            except LinkError as error:
                warn_rarely("malformed", f"ignoring a datagram: {error}")
            else:
                self._events.peer_notice(datagram.sender, message)

    def _on_other_version(self, datagram: Datagram) -> None:
        error = version_mismatch(datagram.version, f"the node at {show_address(datagram.address)}")
        warn_rarely("version", f"refused: {error}")
        if datagram.role != Role.MEMBER:
            self._beacon()
        elif not self._events.is_member():
            # The datagram may be a replay, so only the handshake may stop this node.
            self._events.peer_sighted()
            self._dial(datagram.address)

    def _beacon(self) -> None:
        if self._multicast and time.monotonic() - self._beacon_at >= _BEACON_GAP_S:
            self._beacon_at = time.monotonic()
            self._multicast.send(self._sealer.seal(self._role(), b""))

    async def _dial_listed_hosts(self) -> None:
        seeds = self._network.initial_hosts
        while seeds:
            for address in {*seeds, *self._events.known_addresses()}:
                self._dial(address)
            await asyncio.sleep(_SEED_INTERVAL_S)
        await asyncio.Future()

    def _dial(self, address: Address, peer: int = 0) -> None:
        if address in self._dialling or address == self.address or not self._running:
            return
        if address not in self._addresses.values() and len(self._dialling) < _MAX_DIALS:
            self._dialling.add(address)
            self._tasks.create_task(self._connect(address, peer))

    async def _connect(self, address: Address, peer: int) -> None:
        who = f"the node at {show_address(address)}"
        try:
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                if not await self._dial_by_name(address):
                    await self._handshake(address, who)
        except ConnectionRefusedError:
            if peer:
                self._events.peer_refuses_connections(peer)
        except ssl.SSLCertVerificationError:
            warn_rarely("key", f"ignoring {who}: it has another cluster key")
        except RefusedError as error:
            self._events.peer_incompatible(error)
        except (OSError, LinkError) as error:
            if not peer and not self._network.initial_hosts:
                reason = str(error) or "no answer"
                warn_rarely("dial", f"{who} is heard, but TCP does not reach it: {reason}")
        finally:
            asyncio.get_running_loop().call_later(_REDIAL_PAUSE_S, self._dialling.discard, address)

    async def _dial_by_name(self, address: Address) -> bool:
        """One DNS name may stand for many nodes."""
        found = await asyncio.get_running_loop().getaddrinfo(
            *address, family=socket.AF_INET, type=socket.SOCK_STREAM
        )
        hosts = {str(entry[4][0]) for entry in found}
        if hosts == {address[0]}:
            return False
        for host in hosts:
            self._dial((host, address[1]))
        return True

    async def _handshake(self, address: Address, who: str) -> None:
        loop = asyncio.get_running_loop()
        new_link = functools.partial(Link, self._codec, self._events.peer_request)
        _, link = await loop.create_connection(
            new_link,
            *address,
            ssl=self._secret.client_tls,
            local_addr=(self._network.bind_addr, 0),
        )
        hello = await self._introduce(link, who)
        remote = link.transport.get_extra_info("socket")
        if hello.local and not link.closed and (local := local_socket(remote, hello.local, 0)):
            link.abort()
            _, link = await loop.create_unix_connection(new_link, sock=local)
            hello = await self._introduce(link, who)
        if hello.node == self._node or hello.node in self.links or link.closed:
            link.abort()
            return
        self.links[hello.node] = link
        self._addresses[hello.node] = address
        self._windows[hello.node] = ReplayWindow(hello.datagrams_sent)
        link.when_closed(functools.partial(self._unlinked, hello.node))
        self._events.peer_linked(hello.node)
        if self._network.initial_hosts:
            for other in hello.peers:
                self._dial(other)

    async def _introduce(self, link: Link, who: str) -> Hello:
        try:
            self._tune(link, 2 * self._failure_timeout_s)
            link.outbox.let_urgent_frames_pass()
            hello = expect(await link.request(self._hello()), Hello)
            check_hello(hello, self._cluster, who, is_between_nodes=True)
        except BaseException:
            link.abort()
            raise
        return hello

    def _tune(self, link: Link, silence_s: float | None) -> None:
        tune_stream(link.transport.get_extra_info("socket"), self._network, silence_s)

    def _unlinked(self, peer: int) -> None:
        del self.links[peer], self._windows[peer]
        address = self._addresses.pop(peer)
        self._events.peer_unlinked(peer)
        self._dialling.discard(address)
        self._dial(address, peer)

    def _greet(self, link: Link, call: int, message: Message) -> None:
        """The first message of an inbound link. Any other is refused."""
        if not isinstance(message, Hello):
            link.reply(call, Failure("RefusedError", "a link must begin with Hello"))
            link.transport.close()
            return
        hello = self._hello()
        hello.local = self._events.local_socket(to_peer=bool(message.node))
        link.reply(call, hello)  # also to a stranger, who can then name the difference
        try:
            who = f"node {message.name}" if message.node else "a client"
            check_hello(message, self._cluster, who, is_between_nodes=bool(message.node))
        except RefusedError as error:
            warn_rarely("version", f"refused: {error}")
            link.transport.close()
            return
        if not message.node:
            self._tune(link, None)  # a caller may be too busy to read for any length of time
            self._events.client_connected(link)
            return
        self._tune(link, 2 * self._failure_timeout_s)
        self._inbound[link] = message.node
        link.when_closed(functools.partial(self._inbound.__delitem__, link))
        link.hand_to(functools.partial(self._on_peer_message, message.node))
        if message.node not in self.links and message.node != self._node:
            self._events.peer_sighted()
            self._dial(message.address)

    def _on_peer_message(self, peer: int, link: Link, call: int, message: Message) -> None:
        if call:
            self._events.peer_request(link, call, message)
        elif peer in self.links:
            self._events.peer_notice(peer, message)
