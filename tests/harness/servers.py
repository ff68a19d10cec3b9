"""Servers on this namespace's loopback."""

import contextlib
import datetime
import hashlib
import http.server
import ipaddress
import ssl
import threading
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


def certified(folder, address="127.0.0.1"):
    """A server's TLS context. The new authority that signed for it is in `folder / "ca.pem"`."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    ca_key, key = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    pem = serialization.Encoding.PEM

    def signed(name, public, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        dates = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
        builder = x509.CertificateBuilder(issuer, subject, public, 1 + (name != "ca"), *dates)
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, None).public_bytes(pem)

    signs = x509.BasicConstraints(True, None), x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    (folder / "ca.pem").write_bytes(signed("ca", ca_key.public_key(), *signs))
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    (folder / "server.pem").write_bytes(
        signed("server", key.public_key(), host)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return context


@contextlib.contextmanager
def serving(answer, tls=None):
    """`answer(request)` gives a status, headers and a body, or its pieces. Yields the URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            length = {"Content-Length": len(body)} if isinstance(body, bytes) else {}
            for name, value in (length | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Bucket(dict):
    """As much of S3 as reading takes. The keys are objects' names."""

    is_forbidden = False

    def __call__(self, request):
        url = urlsplit(request.path)
        key, query = unquote(url.path).partition("/b/")[2], dict(parse_qsl(url.query))
        if self.is_forbidden:
            return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"
        if not key:
            return 200, {}, self._listing(query.get("prefix", ""))
        if key not in self:
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        headers = {"ETag": self._tag(key)}
        if request.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            return 412, {}, b"<Error><Code>PreconditionFailed</Code></Error>"
        if wanted := request.headers["Range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            return 206, headers, self[key][first : last + 1]
        return 200, headers, self[key]

    def _tag(self, key):
        return f'"{hashlib.sha256(self[key]).hexdigest()}"'

    def _listing(self, prefix):
        rests = {key: key.removeprefix(prefix) for key in self if key.startswith(prefix)}
        folders = {prefix + rest.partition("/")[0] + "/" for rest in rests.values() if "/" in rest}
        parts = [f"<CommonPrefixes><Prefix>{escape(f)}</Prefix></CommonPrefixes>" for f in folders]
        parts += [
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self[key])}</Size>"
            f"<ETag>{self._tag(key)}</ETag></Contents>"
            for key, rest in rests.items()
            if "/" not in rest
        ]
        count = f"<KeyCount>{len(parts)}</KeyCount>"
        return f"<ListBucketResult>{count}{''.join(parts)}</ListBucketResult>".encode()
