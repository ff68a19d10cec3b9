"""What the caller has set with `numpy.seterr`."""

import contextlib
import importlib
import sys

_DEFAULTS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NEED_A_HANDLER = "call", "log"  # which stays behind


def changed_numpy_errors() -> dict[str, str]:
    modes = getattr(sys.modules.get("numpy"), "geterr", dict)()
    return {k: mode for k, mode in modes.items() if mode not in (_DEFAULTS[k], *_NEED_A_HANDLER)}


def set_numpy_errors(modes: dict[str, str]) -> None:
    if modes:
        with contextlib.suppress(ImportError):  # the job may have no need of it
            importlib.import_module("numpy").seterr(**modes)
