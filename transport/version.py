"""Which release of gridnode this is."""

import functools


@functools.cache
def release() -> str:
    from importlib import metadata  # which is slow to import

    return metadata.version("gridnode")
