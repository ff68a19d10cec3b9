"""Warnings that the network can provoke at any rate."""

import logging
import time

_INTERVAL_S = 60.0
_last_logged: dict[str, float] = {}


def warn_rarely(topic: str, text: str) -> None:
    """Topics are constants, so that a stranger cannot make the log or this table grow."""
    now = time.monotonic()
    if topic not in _last_logged or now - _last_logged[topic] >= _INTERVAL_S:
        _last_logged[topic] = now
        logging.getLogger("gridnode").warning(text)
