"""Makes tasks draw different numbers, although each has a copy of the same generators."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...transport.generators import generator_types, reseed, reseed_process, restorer


class Randomness:
    def __init__(self) -> None:
        self._generators: dict[int, tuple[Any, Callable[[], None]]] = {}
        self._is_in_task = False

    def add(self, generators: Iterable[Any]) -> None:
        for generator in generators:
            if id(generator) not in self._generators:
                self._generators[id(generator)] = generator, restorer(generator)
                if self._is_in_task:
                    reseed(generator)

    def add_those_in(self, variables: Mapping[str, Any]) -> None:
        kinds = generator_types()
        # `draw = rng.random` holds one too.
        values = [
            getattr(v, "__self__", v) if _is_bound(v) else v for v in list(variables.values())
        ]
        self.add(value for value in values if issubclass(type(value), kinds))

    def before_setup(self) -> None:
        """What `setup` draws from a seeded generator is the same in every worker."""
        self._is_in_task = False
        for _, restore in self._generators.values():
            restore()

    def before_task(self) -> None:
        self._is_in_task = True
        reseed_process()
        for generator, _ in self._generators.values():
            reseed(generator)


def _is_bound(value: Any) -> bool:
    return type(value).__name__ in ("method", "builtin_function_or_method")
