"""One HTTP request."""

from http.server import BaseHTTPRequestHandler
from typing import Any

from . import page


class Handler(BaseHTTPRequestHandler):
    def __init__(self, connection: Any, address: Any, console: Any) -> None:
        self._console = console
        super().__init__(connection, address, console)

    def do_GET(self) -> None:
        host, authorization = (self.headers.get(name, "") for name in ("Host", "Authorization"))
        is_probe = self.command == "OPTIONS" and self.path == "/"  # HAProxy's, by default
        path = "/health/ready" if is_probe else self.path
        status, content_type, body = self._console.respond(path, host, authorization)
        self.send_response(status)
        headers = {
            "Content-Type": content_type,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": page.assemble()[1],
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_OPTIONS(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing: a request's line may hold the token."""
