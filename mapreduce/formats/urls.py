"""Downloads over HTTP, and the errors of any URL."""

import base64
import gzip
import http.client
import re
import shutil
import ssl
import string
import tempfile
import urllib.error
import urllib.request
import zlib
from typing import IO, Any, cast
from urllib.parse import quote, unquote_to_bytes, urlsplit

from ...transport.errors import InputError
from ...transport.host.folders import user_scratch
from .masking import scrubbed, shown
from .streams import every_stream

_SILENCE_S = 300  # a download may take any time, as long as bytes keep coming
_PIECE_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_COMPRESSIONS = "gzip", "x-gzip", "deflate"
# What servers say of a body that is as it was stored.
_NO_CODINGS = "identity", "none", "binary", "aws-chunked"
# No port follows the colon, so it begins a password, and that holds what ends a host.
_BROKEN_PASSWORD = re.compile(r"(?s)://[^/?#@:\[]*:(?!\d+[/?#]|//)[^/?#@]*(?<!:)[/?#].*@")


def cannot_read(url: str, problem: object) -> InputError:
    return InputError(f"cannot read {shown(url)}: {scrubbed(str(problem), url)}")


def check_password(url: str) -> None:
    """Before any of it is taken for a host's name, and sent to a resolver."""
    if _BROKEN_PASSWORD.search(url.split("::")[-1]):
        raise cannot_read(url, "in a password, write / as %2F, ? as %3F and # as %23")


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A password goes along only to the server that it was meant for."""

    def redirect_request(self, req: Any, *rest: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        request, password = super().redirect_request(req, *rest), req.get_header("Authorization")
        if request and request.type != "ftp" and "@" in request.host:
            return _request(request.full_url)
        if request and password and _origin(request) == _origin(req):
            request.add_unredirected_header("Authorization", password)
        return request


def _origin(request: urllib.request.Request) -> tuple[str, str]:
    return urlsplit(request.full_url)[:2]


def _request(url: str) -> urllib.request.Request:
    scheme, authority, *_ = urlsplit(url)
    user, _, host = authority.rpartition("@")
    # Only what cannot stand in a URL is quoted: a signature covers the rest as it is.
    rest = quote(url[len(f"{scheme}://{authority}") :], safe=string.punctuation)
    request = urllib.request.Request(f"{scheme}://{host}{rest}")
    if user:
        name, _, password = user.partition(":")
        pair = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
        request.add_unredirected_header("Authorization", f"Basic {pair}")
    return request


def download(url: str, copy: IO[bytes]) -> None:
    """Append all of it, or raise."""
    check_password(url)
    try:
        opener = urllib.request.build_opener(_Redirects)  # anew, as it reads the proxy settings
        with opener.open(_request(url), timeout=_SILENCE_S) as response:
            if response.status not in (200, 203):
                raise cannot_read(url, f"the server answered {response.status} {response.reason}")
            _copy_body(url, response, copy)
        return
    except urllib.error.HTTPError as error:
        error.close()
        problem = f"the server answered {error.code} {error.reason}"
    except urllib.error.URLError as error:
        problem = str(error.reason)
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            problem = (
                f"the server's certificate is not trusted ({error.reason.verify_message}); "
                "if your own authority signed it, name that one's PEM file in SSL_CERT_FILE"
            )
    except (http.client.IncompleteRead, EOFError, ssl.SSLEOFError):
        problem = "the download was cut short"
    except (OSError, ValueError, http.client.HTTPException, zlib.error) as error:
        problem = f"{type(error).__name__}: {error}"
    raise cannot_read(url, _with_proxy(url, problem))


def _with_proxy(url: str, problem: str) -> str:
    scheme, authority = re.split("://|[/?#]", url)[:2]
    proxy = urllib.request.getproxies().get(scheme.lower())
    if not proxy or urllib.request.proxy_bypass(authority.rpartition("@")[2]):
        return problem
    return (
        f"{scrubbed(problem, proxy)} (through the proxy {shown(proxy)} of {scheme.lower()}_proxy)"
    )


def _listed(response: http.client.HTTPResponse, header: str) -> list[str]:
    values = ",".join(response.headers.get_all(header, [])).lower().split(",")
    return [value.strip() for value in values if value.strip()]


def _find_end(url: str, response: http.client.HTTPResponse) -> None:
    """http.client knows only the plainest spelling of each header, and else reads to the close."""
    if codings := [c for c in _listed(response, "Transfer-Encoding") if c != "identity"]:
        response.chunked, response.chunk_left = codings[-1] == "chunked", None
        response.length = None
    elif lengths := set(_listed(response, "Content-Length")):
        if len(lengths) > 1 or not min(lengths).isdecimal():
            raise cannot_read(url, f"the server gave its length as {', '.join(sorted(lengths))}")
        response.length = int(min(lengths))


def _require_tls_goodbye(response: Any) -> None:
    """Only that tells the end from a broken connection, and `ssl` overlooks its absence."""
    connection = response.fp and getattr(response.fp.raw, "_sock", None)
    if isinstance(connection, ssl.SSLSocket):
        cast(Any, connection).suppress_ragged_eofs = False


def _stated_size(url: str, response: http.client.HTTPResponse) -> int:
    """By Content-Range, or 0. APIs also use that header to count rows, which is no size."""
    size = 0
    for stated in _listed(response, "Content-Range"):
        if not stated.startswith("bytes"):
            continue
        whole = re.fullmatch(r"bytes[ =]0-(-?\d+)/(\d+)", stated)
        if not whole or int(whole[1]) + 1 != int(whole[2]):
            raise cannot_read(url, f"the server sent only a part of it, {stated}")
        size = max(size, int(whole[2]))
    return size


def _is_charset(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def _copy_body(url: str, response: http.client.HTTPResponse, copy: IO[bytes]) -> None:
    _find_end(url, response)
    content, transfer = (
        [c for c in _listed(response, header) if c not in _NO_CODINGS and not _is_charset(c)]
        for header in ("Content-Encoding", "Transfer-Encoding")
    )
    codings = content + (transfer[:-1] if response.chunked else transfer)
    for coding in codings:
        if coding not in _COMPRESSIONS:
            raise cannot_read(url, f"the server sent it as {coding!r}, which was not asked for")
    # Many servers say "gzip" of a file that is itself a gzip file, and that is what was named.
    stays_packed = bool(content) and urlsplit(url).path.lower().endswith((".gz", ".tgz"))
    size = _stated_size(url, response)
    if response.length is None and not (response.chunked or size or codings):
        _require_tls_goodbye(response)
    _copy_decoded(response, size, codings, stays_packed, copy)


def _copy_decoded(
    response: http.client.HTTPResponse,
    size: int,
    codings: list[str],
    stays_packed: bool,
    copy: IO[bytes],
) -> None:
    """The codings are in the order in which they were applied."""
    if not codings:
        start = copy.tell()
        shutil.copyfileobj(response, copy, _PIECE_BYTES)
        if response.length or copy.tell() - start < size:
            raise EOFError
        return
    with tempfile.TemporaryFile(dir=user_scratch()) as packed:
        _copy_decoded(response, size, codings[1:], False, packed)
        if not (packed_size := packed.tell()):
            if response.chunked or response.length == 0:  # the server said that this is all
                return
            raise EOFError
        packed.seek(0)
        if codings[0] == "deflate":
            _inflate(packed, copy)
            return
        pieces = every_stream(packed, packed_size, gzip)
        first = next(pieces, b"")
        if stays_packed and not first.startswith(_GZIP):
            packed.seek(0)
            shutil.copyfileobj(packed, copy, _PIECE_BYTES)
        else:
            copy.write(first)
            copy.writelines(pieces)


def _inflate(packed: IO[bytes], copy: IO[bytes]) -> None:
    data = packed.read(_PIECE_BYTES)
    # Some servers leave out zlib's header.
    has_header = data[0] & 0x0F == 8 and int.from_bytes(data[:2]) % 31 == 0
    state = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    while not state.eof:
        piece = state.decompress(data, _PIECE_BYTES)
        if not (piece or data):
            raise EOFError
        copy.write(piece)
        data = state.unconsumed_tail or packed.read(_PIECE_BYTES)
    if state.unused_data or data:
        raise zlib.error("more follows the end of the deflated body")
