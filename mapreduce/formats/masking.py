"""What of a URL may be shown, in keys and in errors."""

import hashlib
import re
from urllib.parse import unquote

_USER = re.compile(r"(?<=://)[^/?#]*@")
# An error may be about a malformed URL, so there all up to the last @ may be a user and a
# password, unless it plainly begins with a host. `Path` leaves a URL only one of its slashes.
_HOST = r"(?:[\w.-]*|(?:localhost|[\w-]+\.[\w.-]+):\d+|\[[\w:.%]+\](?::\d+)?)[/?#]"
_POSSIBLE_USER = re.compile(rf"(?s)(?:(?<=\w:/)/?+|^(?=[^/:]*:[^/:]))(?!{_HOST})(.*)@")
_PARAMETER = re.compile(r"(?<=[?&;#])([\w.%\[\]-]+)=")
_SECRET_NAME = re.compile(
    r"(?i)(sig|signature|token|key|keyid|secret|pass|passwd|password|passphrase|pwd|credential"
    r"|auth|authorization|jwt|hmac|bearer)s?[\[\]\d]*$"
)
_PLAIN_KEY = re.compile(r"(?i)(sort|order|group|partition|primary|foreign|row)[_.-]?keys?")
_VALUE_OR_SEGMENT = re.compile(r"(?<==)[^&#]+|[^/?&#=]+")
# `pass` also ends other words, such as `bypass`, so it counts only where a word begins.
_PASS = r"(?:(?<![a-z])|(?<=%[0-9a-f]{2})|(?<=db)|(?<=user)|(?-i:(?<=[a-z])(?=P)))pass"
_PASSWORD = re.compile(
    rf"(?i)((?:{_PASS}|passwd|password|passphrase|pwd)s?(?:[\[\]\d]|%5B|%5D)*(?:=|%3D))[^&#]*"
)
_NAME_BEFORE_PASSWORD = re.compile(r"[^/]*://([^/?#:]+):[^/?#]+@")
_MASK = "***"
_HASH_ROUNDS = 20_000  # to make guessing a secret from its fingerprint slow


def _secret_values(url: str) -> list[tuple[int, int]]:
    """Where each starts and stops, in order."""
    spans: list[tuple[int, int]] = []
    for parameter in _PARAMETER.finditer(url):
        name, start = unquote(parameter[1]), parameter.end()
        is_new = not spans or start > spans[-1][1]
        if is_new and _SECRET_NAME.search(name) and not _PLAIN_KEY.fullmatch(name):
            spans.append((start, start + len(re.split("[&#]", url[start:])[0])))
    return spans


def _without_nested_secrets(part: re.Match[str]) -> str:
    """A URL may be percent-encoded within another."""
    plain = unquote(part[0])
    return _MASK if plain != part[0] and without_secrets(plain) != plain else part[0]


def without_secrets(url: str) -> str:
    url = _USER.sub("", url)
    for start, stop in reversed(_secret_values(url)):
        url = url[:start] + _MASK + url[stop:]
    return _VALUE_OR_SEGMENT.sub(_without_nested_secrets, url)


def label_of(url: str) -> str:
    """For keys. What is masked may be what picks the file, so a fingerprint stands in for it."""
    # People choose passwords, which could be guessed from it, and none of them picks a file.
    bare, masked = _PASSWORD.sub(rf"\1{_MASK}", _USER.sub("", url, count=1)), without_secrets(url)
    # Each user may be served another file. A name that stands alone may itself be a password.
    user = _NAME_BEFORE_PASSWORD.match(url)
    if masked == bare and not user:
        return bare
    secret = (f"{user[1]}@{bare}" if user else bare).encode(errors="backslashreplace")
    return f"{masked}#{hashlib.pbkdf2_hmac('sha256', secret, b'gridnode', _HASH_ROUNDS, 6).hex()}"


def shown(name: str) -> str:
    """For errors: a path, or anything that may have been meant as a URL."""
    if user := _POSSIBLE_USER.search(name):
        # What is hidden may end within a secret parameter, whose rest is then hidden too.
        ends = [stop for start, stop in _secret_values(name) if start < user.end() <= stop]
        rest = name[ends[0] :] if ends else name[user.end() - 1 :]
        name = name[: user.start(1)] + _MASK + rest
    return without_secrets(name) if ":/" in name else name


def scrubbed(text: str, url: str) -> str:
    """A library's words may quote any piece of the URL."""
    secrets = [url[start:stop] for start, stop in _secret_values(url)]
    if user := _POSSIBLE_USER.search(url):
        password = user[1].partition(":")[2] or user[1]
        secrets += [password, *re.split("[/?#@:]", password)]
    text = without_secrets(text.replace(url, shown(url)))
    for secret in secrets:
        if len(secret) > 3:  # a shorter one would be found everywhere
            text = text.replace(secret, _MASK).replace(unquote(secret), _MASK)
    return text
