"""Random number generators, whose copies would all draw the same numbers."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any


def _numpy_random() -> Any:
    """None unless it is in use: it is slow to import, and may be missing."""
    module = sys.modules.get("numpy.random")
    return module if hasattr(module, "RandomState") else None


def _pythons_own() -> Any:
    return random.random.__self__  # pyright: ignore[reportFunctionMemberAccess]


def _numpys_own() -> Any:
    import numpy.random

    return numpy.random.rand.__self__  # pyright: ignore[reportAttributeAccessIssue]


def generator_types() -> tuple[type, ...]:
    if (numpy := _numpy_random()) is None:
        return (random.Random,)
    return random.Random, numpy.Generator, numpy.BitGenerator, numpy.RandomState


def finder_of(generator: Any) -> Callable[[], Any] | None:
    """For the generator behind a module's own functions, of which each process has one."""
    if generator is _pythons_own():
        return _pythons_own
    return _numpys_own if _numpy_random() and generator is _numpys_own() else None


def process_seeds() -> tuple[Any, bytes]:
    numpy = _numpy_random()
    return random.getstate(), pickle.dumps(numpy and numpy.get_state(legacy=False))


def reseed_process() -> None:
    random.seed()
    if numpy := _numpy_random():
        numpy.seed()


def reseed(generator: Any) -> None:
    if isinstance(generator, random.Random):
        generator.seed()
    else:  # in place, with the sequence that `spawn` draws on
        _bits(generator).__init__()


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def restorer(generator: Any) -> Callable[[], None]:
    """Calling it puts the generator back as it is now."""
    if isinstance(generator, random.Random):
        with contextlib.suppress(NotImplementedError):  # the system's has no state
            state = generator.getstate()
            return lambda: generator.setstate(state)
        return lambda: None
    bits = _bits(generator)
    state = bits.state
    return lambda: setattr(bits, "state", state)
