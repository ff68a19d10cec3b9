"""One stream connection in a caller or a worker, which have no event loop."""

import contextlib
import os
import select
import socket
import ssl
import struct
import weakref
from collections import deque

from ..errors import LinkError, RefusedError
from ..host.folders import short_path
from ..host.forks import between_forks
from .frames import (
    CANCEL,
    KEEPALIVE,
    REPLY,
    REQUEST,
    Codec,
    Frame,
    FrameReader,
    Message,
    expect,
    frame,
)
from .hello import VERSION, Address, Hello, LocalSocket, check_hello, show_address

_SHORT_BYTES = _READ_BYTES = 1 << 16
_LONG_BYTES = 1 << 20


_links: "weakref.WeakSet[BlockingLink]" = weakref.WeakSet()


def _let_go_of_inherited() -> None:
    """Held open by a forked child, a link would keep a dead caller's job running."""
    for link in list(_links):
        if (descriptor := link.socket.detach()) >= 0:
            os.close(descriptor)


os.register_at_fork(after_in_child=_let_go_of_inherited)


def widen(sock: socket.socket) -> None:
    """Unlike TCP's, the buffer of a Unix socket does not grow, and each refill costs a wake-up."""
    if sock.family == socket.AF_UNIX:
        with contextlib.suppress(OSError):  # it may be past the system's limit
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LONG_BYTES)


def _broken(error: OSError) -> LinkError:
    return LinkError(
        f"the connection broke: {'timed out' if type(error) is BlockingIOError else error}"
    )


class BlockingLink:
    def __init__(self, sock: socket.socket, codec: Codec) -> None:
        self.socket, self.timeout_s = sock, 0.0
        widen(sock)
        self._codec = codec
        self._reader = FrameReader()
        self._frames: deque[Frame] = deque()
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        _links.add(self)

    def set_timeout(self, seconds: float) -> None:
        """For each read and write."""
        self.timeout_s = seconds
        if self.socket.family != socket.AF_UNIX:
            self.socket.settimeout(seconds)
            return
        # Python's own timeouts cost a further system call each, which shows in a short request.
        self.socket.settimeout(None)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            timeval = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
            self.socket.setsockopt(socket.SOL_SOCKET, option, timeval)

    def write(self, kind: int, call: int, message: Message | None) -> None:
        data = frame(kind, call, message)
        try:
            if len(data) <= _SHORT_BYTES:
                self.socket.sendall(data)
            else:
                self._write_long(memoryview(data))
        except OSError as error:
            raise _broken(error) from error

    def _write_long(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[self.socket.send(rest[:_LONG_BYTES]) :]
            except (TimeoutError, BlockingIOError):
                # A node that makes a long request wait its turn keeps saying that it is there.
                frames = len(self._frames)
                if self.has_ended() or len(self._frames) == frames:
                    raise

    def read(self) -> tuple[int, int, Message]:
        while True:
            while not self._frames:
                try:
                    data = self.socket.recv(_LONG_BYTES if self._reader.begun else _READ_BYTES)
                except OSError as error:
                    raise _broken(error) from error
                if not data:
                    raise LinkError("the connection closed")
                self._frames.extend(self._reader.feed(data))
            kind, call, body = self._frames.popleft()
            if kind not in (KEEPALIVE, CANCEL):  # a reply that nobody awaits does no harm
                return kind, call, self._codec.decode(body)

    def request(self, message: Message) -> Message:
        self.write(REQUEST, 1, message)
        kind, _, reply = self.read()
        if kind != REPLY:
            raise LinkError(f"{type(reply).__name__} came in place of a reply")
        return reply

    def request_in_parts(self, message: Message) -> list[Message]:
        self.write(REQUEST, 1, message)
        return self.read_replies()

    def read_replies(self) -> list[Message]:
        """Any partial ones, and then the last."""
        replies = []
        while True:
            kind, _, reply = self.read()
            replies.append(reply)
            if kind == REPLY:
                return replies

    def has_ended(self) -> bool:
        """For an idle link. A keepalive may trail the last reply, so readable is not ended."""
        if not self._poll.poll(0):
            return False
        timeout_s = self.socket.gettimeout()
        self.socket.setblocking(False)
        try:
            while data := self.socket.recv(_READ_BYTES):
                self._frames.extend(self._reader.feed(data))
        except (BlockingIOError, ssl.SSLWantReadError):
            return False
        except OSError:
            return True
        finally:
            self.socket.settimeout(timeout_s)
        return True

    def interrupt(self) -> None:
        """From any thread: make the reader fail, and the other end see the link close."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()


def _shake_hands(sock: socket.socket, tls: ssl.SSLContext, timeout_s: float) -> ssl.SSLSocket:
    """Step by step, so that a fork need not wait for the other side."""
    with between_forks:
        secured = tls.wrap_socket(sock, do_handshake_on_connect=False)
    secured.setblocking(False)
    poll = select.poll()
    try:
        while True:
            try:
                with between_forks:
                    secured.do_handshake()
                secured.settimeout(timeout_s)
                return secured
            except ssl.SSLWantReadError:
                poll.register(secured, select.POLLIN)
            except ssl.SSLWantWriteError:
                poll.register(secured, select.POLLOUT)
            if not poll.poll(timeout_s * 1000):
                raise TimeoutError("timed out")
    except BaseException:
        secured.close()
        raise


def greet(
    address: Address, cluster: str, tls: ssl.SSLContext, codec: Codec, timeout_s: float
) -> tuple[BlockingLink, Hello]:
    """Reach a holder of the key, whatever its cluster and version."""
    who = f"the node at {show_address(address)}"
    try:
        sock = socket.create_connection(address, timeout_s)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link = BlockingLink(_shake_hands(sock, tls, timeout_s), codec)
    except ssl.SSLCertVerificationError as error:
        raise RefusedError(f"{who} has another cluster key (see keyFile)") from error
    except OSError as error:
        raise LinkError(f"{who} cannot be reached: {error.strerror or error}") from error
    try:
        return link, expect(link.request(Hello(VERSION, cluster)), Hello)
    except BaseException:
        link.close()
        raise


def dial(
    address: Address, cluster: str, tls: ssl.SSLContext, codec: Codec, timeout_s: float = 5.0
) -> tuple[BlockingLink, Hello]:
    link, hello = greet(address, cluster, tls, codec, timeout_s)
    try:
        who = f"the node at {show_address(address)}"
        check_hello(hello, cluster, who, is_between_nodes=False)
    except RefusedError:
        link.close()
        raise
    if hello.local and (local := local_socket(link.socket, hello.local, timeout_s)):
        link.close()
        link = BlockingLink(local, codec)
    # A node that is at work keeps saying so: silence means that it is frozen or cut off.
    link.set_timeout(hello.failure_timeout_s + 1)
    return link, hello


def local_socket(
    remote: socket.socket, offer: LocalSocket, timeout_s: float
) -> socket.socket | None:
    """None unless the node runs on this host, and as this user."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
        is_same_host = remote.getsockname()[0] == remote.getpeername()[0]
        # Where the node's folder is not to be seen, another user could make one like it.
        folder = os.path.dirname(offer.path)
        owners = {os.lstat(path).st_uid for path in (os.path.dirname(folder), folder, offer.path)}
        if is_same_host and owners == {os.geteuid()}:
            sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            sock.settimeout(timeout_s)
            with short_path(offer.path) as path:
                sock.connect(path)
            sock.sendall(offer.token)
            on_failure.pop_all()
            return sock
    return None
