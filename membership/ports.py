"""All that the protocols need of the world. A daemon provides it, and so does the simulator."""

from random import Random
from typing import Protocol

from msgspec import Struct

from ..transport.wire.frames import Message
from .messages import VoteRecord

TICK_S = 0.1


class Timing(Struct, frozen=True, kw_only=True):
    heartbeat_s: float = 0.5
    failure_timeout_s: float = 5.0
    verify_s: float = 0.25
    discovery_s: float = 0.4
    operation_timeout_s: float = 30.0


class Ports(Protocol):
    random: Random

    def now(self) -> float:
        """Seconds on a clock that never steps, and that counts suspend."""
        ...

    def send(self, node: int, message: Message) -> None:
        """May lose, repeat, delay and reorder. Never delivers before it returns."""
        ...

    def broadcast(self, message: Message) -> None: ...

    def save(self, record: VoteRecord) -> bool:
        """True once the record would outlive this process. If False, it may yet be saved."""
        ...

    def wake(self) -> None:
        """Ask for a tick soon, besides the one every `TICK_S`."""
        ...
