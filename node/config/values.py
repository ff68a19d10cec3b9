"""The kinds of value that a setting can have. Each parser raises `ValueError`, saying what fits."""

import ipaddress
import re
from collections.abc import Callable
from typing import Any

Parser = Callable[[Any], Any]

MAX_NAME_LENGTH = 255
_SECONDS = {"": 0.001, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}  # bare: as in JGroups
_BYTES = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    _BYTES |= {_letter: 1000**_power, f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power}


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("some text")
    return value.strip()


def name(value: Any) -> str:
    if len(text(value)) > MAX_NAME_LENGTH or not text(value).isprintable():
        raise ValueError(f"a name of at most {MAX_NAME_LENGTH} printable characters")
    return text(value)


def whole(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        digits = re.fullmatch(r"\s*\+?(\d{1,18})\s*", value) if isinstance(value, str) else None
        if not digits or not low <= int(digits[1]) <= high:
            raise ValueError(f"a whole number from {low} to {high}")
        return int(digits[1])

    return parse


def _quantity(value: Any, units: dict[str, Any]) -> float | None:
    pattern = r"\s*(\d{1,18}(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*"
    match = re.fullmatch(pattern, value.lower()) if isinstance(value, str) else None
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def factor(value: Any) -> float:
    number = _quantity(value, {"": 1})
    if number is None or not (number == 0 or 0.001 <= number <= 1000):
        raise ValueError("zero, or a number from 0.001 to 1000")
    return number


def duration(value: Any) -> float:
    seconds = _quantity(value, _SECONDS)
    if seconds is None or not 0.05 <= seconds <= 86400:
        raise ValueError("a duration from 50ms to 24h, such as 500ms or 5s (a bare number is ms)")
    return seconds


def size(low: str, high: str = "1000TB") -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        amount, least, most = (_quantity(each, _BYTES) for each in (value, low, high))
        if amount is None or not (least or 0) <= amount <= (most or 0):
            raise ValueError(f"a size from {low} to {high}")
        return int(amount)

    return parse


def flag(value: Any) -> bool:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if not isinstance(value, str) or value.strip().lower() not in words:
        raise ValueError("true or false")
    return words[value.strip().lower()]


def synchronous(value: Any) -> str:
    if text(value).upper() != "SYNC":
        raise ValueError("SYNC, as a write is acknowledged only once every owner holds it")
    return "SYNC"


def when_full(value: Any) -> str:
    if text(value).upper() not in ("EXCEPTION", "REMOVE"):
        raise ValueError("EXCEPTION or REMOVE")
    return text(value).upper()


def log_format(value: Any) -> str:
    if text(value).lower() not in ("plain", "json"):
        raise ValueError("plain or json")
    return text(value).lower()


def token(value: Any) -> str:
    if not re.fullmatch(r"[!-~]{16,200}", text(value)):
        raise ValueError("16 to 200 ASCII characters, without spaces")
    return text(value)


def multicast_group(value: Any) -> str:
    try:
        if ipaddress.IPv4Address(text(value)).is_multicast:
            return text(value)
    except ValueError:
        pass
    raise ValueError("an IPv4 multicast address, from 224.0.0.0 to 239.255.255.255")


def hosts(value: Any) -> list[tuple[str, int | None]]:
    found = []
    entries = value if isinstance(value, list) else [value]
    for entry in (part for each in entries for part in re.split(r"[,;\s]+", text(each)) if part):
        host, port = re.split(r"[\[:]|$", entry.removesuffix("]"), maxsplit=1)
        if not all(
            re.fullmatch(r"[\w-]{1,63}", label, re.A) for label in host.rstrip(".").split(".")
        ):
            raise ValueError("IPv4 addresses or host names, such as a[7800],b[7800] or a:7800")
        found.append((host, whole(1, 65535)(port) if port else None))
    return found
