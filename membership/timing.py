"""How long a node waits for what. All times are on a clock that never steps, and counts suspend."""

from msgspec import Struct

TICK_S = 0.1


class Timing(Struct, frozen=True, kw_only=True):
    heartbeat_s: float = 0.5
    failure_timeout_s: float = 5.0
    verify_s: float = 0.25
    discovery_s: float = 0.4
    operation_timeout_s: float = 30.0
