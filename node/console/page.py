"""The console's one page. Its script and styles go inside it, so one token opens all."""

import base64
import functools
import hashlib
from pathlib import Path


@functools.cache
def assemble() -> tuple[bytes, str]:
    """The page, and a Content-Security-Policy under which nothing else can run."""
    page, style, script = (
        Path(__file__).with_name(f"console.{suffix}").read_bytes()
        for suffix in ("html", "css", "js")
    )
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(p).digest()).decode() for p in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return page.replace(b"/*style*/", style).replace(b"/*script*/", script), policy
