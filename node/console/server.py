"""The HTTP side. Requests get threads, so that a slow browser never holds up the node's loop."""

import asyncio
import contextlib
import hmac
import ipaddress
import json
import re
import secrets
import socket
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

from ...membership.view import Member
from ...transport.errors import JobError
from ...transport.network.sockets import Network, listener
from ..config.interfaces import resolve
from ..config.model import EVERYWHERE, ConsoleSettings
from .monitored import Monitored

_MAX_REQUESTS = 32
_TIMEOUT_S = 10.0
_BLANK_IMAGE = b'<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'

T = TypeVar("T")
Response = tuple[int, str, bytes]  # a status, a content type and a body


def _text(status: int, text: str) -> Response:
    return status, "text/plain; charset=utf-8", f"{text}\n".encode()


class Console:
    def __init__(self, settings: ConsoleSettings, node: Monitored, me: Member) -> None:
        self._node = node
        self._loop = asyncio.get_running_loop()
        self._token = settings.token or secrets.token_urlsafe(18)
        self._names = {"localhost", socket.gethostname().lower(), *map(str.lower, settings.hosts)}
        self._room = threading.BoundedSemaphore(_MAX_REQUESTS)
        wanted = Network(
            bind_addr=settings.bind_addr, bind_port=settings.port, port_range=settings.port_range
        )
        self._mark = f"{me.host}:{me.port}-{me.pid}"  # as its row of the status has them
        self._socket = listener(wanted if settings.bind_addr == EVERYWHERE else resolve(wanted)[0])
        self._socket.setblocking(False)
        host, port = self._socket.getsockname()
        host = me.host if host == EVERYWHERE else host
        self.url = f"http://{host}:{port}/?token={quote(self._token, '')}"
        self._loop.add_reader(self._socket, self._accept)

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, address = self._socket.accept()
            if self._room.acquire(blocking=False):
                threading.Thread(
                    target=self._serve, args=(connection, address), daemon=True
                ).start()
            else:
                connection.close()

    def _serve(self, connection: socket.socket, address: Any) -> None:
        from .handler import Handler  # not before the first visitor: an idle node stays small

        try:
            with connection, contextlib.suppress(OSError, RuntimeError, ValueError):
                connection.settimeout(_TIMEOUT_S)
                Handler(connection, address, self)
        finally:
            self._room.release()

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(_TIMEOUT_S)

    def _is_own_host(self, header: str) -> bool:
        """A page on another site can reach this port only under a name that it controls."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def respond(self, target: str, host: str, authorization: str) -> Response:
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        if host and not self._is_own_host(host):  # a probe may send none, but no browser
            return _text(403, "unknown Host; list it in infinispan.console.hosts")
        try:
            if response := self._respond_to_anyone(url.path):
                return response
            given = re.sub(r"(?i)^bearer +", "", authorization) or query.get("token", "")
            if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
                return _text(401, "a token is needed; `gridnode status` prints this console's URL")
            return self._respond_to_holder(url.path, query)
        except JobError as error:
            return _text(404, str(error))

    def _respond_to_anyone(self, path: str) -> Response | None:
        from . import api, metrics

        if path in ("/health", "/health/live", "/health/ready"):
            is_ready = self._on_loop(api.is_ready(self._node))
            if is_ready or path != "/health/ready":
                return _text(200, "ok")
            return _text(503, "this node is not serving")
        if path == "/metrics":
            families = self._on_loop(metrics.collect(self._node))
            return 200, metrics.CONTENT_TYPE, metrics.render(families)
        if path == f"/mark/{self._mark}":
            return 200, "image/svg+xml", _BLANK_IMAGE
        return None

    def _respond_to_holder(self, path: str, query: dict[str, str]) -> Response:
        from . import api, page

        match path.split("/")[1:]:
            case [""] | ["caches"] | ["jobs"] | ["jobs", _]:
                return 200, "text/html; charset=utf-8", page.assemble()[0]
            case ["api", "ping"]:
                work = api.is_ready(self._node)
            case ["api", "cluster"]:
                work = api.cluster(self._node)
            case ["api", "charts"]:
                work = api.charts(self._node)
            case ["api", "jobs"]:
                work = api.jobs(self._node, query)
            case ["api", "jobs", job]:
                work = api.job(self._node, job)
            case _:
                return _text(404, "no such page")
        return 200, "application/json", json.dumps(self._on_loop(work)).encode()
