"""The one document of all the console's pages. Its scripts and styles go inside it."""

import base64
import functools
import hashlib
from pathlib import Path

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = "dom", "charts", "cluster", "caches", "jobs", "job", "main"


def _digest(content: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content).digest()).decode()}'"


@functools.cache
def assemble() -> tuple[bytes, str]:
    """The document, and a Content-Security-Policy under which nothing else can run."""
    page, style = ((_ASSETS / name).read_bytes() for name in ("page.html", "style.css"))
    script = b"\n".join([b'"use strict";', *((_ASSETS / f"{n}.js").read_bytes() for n in _SCRIPTS)])
    # The images are the marks by which it finds out whether it can reach other members' consoles.
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "connect-src 'self'; img-src data: http:; frame-ancestors 'none'"
    )
    return page.replace(b"/*style*/", style).replace(b"/*script*/", script), policy
