"""The cluster key, and the TLS identity that is derived from it."""

import contextlib
import datetime
import hmac
import os
import secrets
import ssl
import tempfile
from functools import cached_property
from pathlib import Path

from ..errors import ConfigError
from ..host.folders import memory_file

_MIN_KEY_BYTES = 16


def default_key_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("gridnode") / "cluster.key"


class Secret:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self.datagram_key = self._derive(b"datagram")

    @classmethod
    def from_file(cls, path: Path) -> "Secret":
        """Read the key, making it first if there is none."""
        try:
            if not path.exists():
                _create_key_file(path)
            mode, key = path.stat().st_mode, path.read_bytes().strip()
        except OSError as error:
            raise ConfigError(f"cannot use the key file {path}: {error.strerror}") from error
        if mode & 0o077:
            raise ConfigError(f"other users may read the key file; run: chmod 600 {path}")
        if len(key) < _MIN_KEY_BYTES:
            raise ConfigError(f"the key in {path} is shorter than {_MIN_KEY_BYTES} characters")
        return cls(key)

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._key, b"gridnode " + purpose, "sha256")

    @cached_property
    def server_tls(self) -> ssl.SSLContext:
        context = self._tls(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        return context

    @cached_property
    def client_tls(self) -> ssl.SSLContext:
        return self._tls(ssl.PROTOCOL_TLS_CLIENT)

    def _tls(self, side: ssl._SSLMethod) -> ssl.SSLContext:
        certificate, private_key = self._identity
        context = ssl.SSLContext(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=certificate.decode())
        # The ssl module reads a private key from a file only.
        with memory_file(certificate + private_key) as (_, path):
            context.load_cert_chain(path)
        return context

    @cached_property
    def _identity(self) -> tuple[bytes, bytes]:
        """Every holder of the key makes this same certificate, and trusts no other."""
        from cryptography import x509
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = Ed25519PrivateKey.from_private_bytes(self._derive(b"tls"))
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gridnode")])
        certificate = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=1,
            not_valid_before=datetime.datetime(1970, 1, 1),
            not_valid_after=datetime.datetime(9999, 1, 1),
        ).sign(key, None)
        pem = serialization.Encoding.PEM
        return certificate.public_bytes(pem), key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def _create_key_file(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
        draft.write(secrets.token_hex(32).encode() + b"\n")
        os.fsync(draft.fileno())
        # A link fails where a rename would overwrite: of nodes that start together, one wins.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
