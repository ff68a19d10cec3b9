"""URLs: what of them may be shown, and downloads over HTTP."""

import base64
import gzip
import http.client
import re
import shutil
import string
import tempfile
import urllib.error
import urllib.request
import zlib
from typing import IO, Any
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from ...transport.errors import InputError
from ...transport.folders import user_scratch

_SILENCE_S = 300  # a download may take any time, as long as bytes keep coming
_GZIP = b"\x1f\x8b"
_USER = re.compile(r"(?<=://)([^/?#]*)@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&;][\w.%-]*(?:sig|signature|token|key|keyid|secret|password|pwd|credential|auth)=)([^&#]*)"
)


def without_secrets(url: str) -> str:
    return _SECRET_PARAMETER.sub(r"\1***", _USER.sub("", url))


def cannot_read(url: str, problem: object) -> InputError:
    """The problem may be in a library's words, which may quote any part of the URL."""
    text = without_secrets(str(problem))
    secrets = [user.partition(":")[2] or user for user in _USER.findall(url)]
    for secret in [*secrets, *(value for _, value in _SECRET_PARAMETER.findall(url))]:
        if len(secret) > 3:  # a shorter one would be found everywhere
            text = text.replace(secret, "***").replace(unquote(secret), "***")
    return InputError(f"cannot read {without_secrets(url)}: {text}")


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A password goes along only to the server that it was meant for."""

    def redirect_request(self, req: Any, *rest: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        request, password = super().redirect_request(req, *rest), req.get_header("Authorization")
        if request and password and _origin(request) == _origin(req):
            request.add_unredirected_header("Authorization", password)
        return request


def _origin(request: urllib.request.Request) -> tuple[str, str]:
    return urlsplit(request.full_url)[:2]


def _request(url: str) -> urllib.request.Request:
    # Only what cannot stand in a URL is quoted: a signature covers the rest as it is.
    scheme, host, *_ = urlsplit(bare := _USER.sub("", url, count=1))
    rest = quote(bare[len(f"{scheme}://{host}") :], safe=string.punctuation)
    request = urllib.request.Request(f"{scheme}://{host}{rest}")
    if "@" in (authority := urlsplit(url).netloc):
        name, _, password = authority.rpartition("@")[0].partition(":")
        pair = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
        request.add_unredirected_header("Authorization", f"Basic {pair}")
    return request


def download(url: str, copy: IO[bytes]) -> None:
    """All of it, or an error."""
    try:
        opener = urllib.request.build_opener(_Redirects)  # anew, as it reads the proxy settings
        with opener.open(_request(url), timeout=_SILENCE_S) as response:
            if response.status not in (200, 203):
                raise cannot_read(url, f"the server answered {response.status} {response.reason}")
            shutil.copyfileobj(response, copy, 1 << 20)
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
            _decode(url, response.headers.get("Content-Encoding", "").strip().lower(), copy)
    except urllib.error.HTTPError as error:
        error.close()
        raise cannot_read(url, f"the server answered {error.code} {error.reason}") from None
    except urllib.error.URLError as error:
        raise cannot_read(url, error.reason) from None
    except (http.client.IncompleteRead, EOFError):
        raise cannot_read(url, "the download was cut short") from None
    except (OSError, ValueError, http.client.HTTPException, zlib.error) as error:
        raise cannot_read(url, f"{type(error).__name__}: {error}") from None


def _decode(url: str, encoding: str, copy: IO[bytes]) -> None:
    if encoding in ("", "identity"):
        return
    if encoding not in ("gzip", "x-gzip"):
        raise cannot_read(url, f"the server sent it as {encoding!r}, which was not asked for")
    if not copy.tell():
        raise EOFError
    copy.seek(0)
    with gzip.open(copy, "rb") as decoded, tempfile.TemporaryFile(dir=user_scratch()) as plain:
        shutil.copyfileobj(decoded, plain, 1 << 20)
        plain.seek(0)
        # Many servers say this of a file that is itself a gzip file, and that is what was named.
        if urlsplit(url).path.lower().endswith((".gz", ".tgz")) and plain.read(2) != _GZIP:
            return
        plain.seek(0)
        copy.seek(0)
        copy.truncate()
        shutil.copyfileobj(plain, copy, 1 << 20)
