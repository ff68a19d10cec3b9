"""The caller's side of a fill's commit."""

from ...transport.encoding.entry import keys_of
from ...transport.errors import (
    CacheStateError,
    DataLostError,
    GridError,
    LinkError,
    OutcomeUnknownError,
)
from ...transport.wire.blocking import BlockingLink
from ...transport.wire.frames import REPLY, Done, expect
from ..fills import FillSpec, Occupied, Settled, SettleFill, Ticket
from ..grid import Gateway
from .stop import Stop


class Commit:
    def __init__(self, gateway: Gateway, stop: Stop) -> None:
        self._gateway, self._stop = gateway, stop
        self._ticket: Ticket | None = None

    def allow(self, link: BlockingLink, call: int, ticket: Ticket) -> None:
        self._stop.hold()
        self._ticket = ticket
        link.write(REPLY, call, Done())

    def took_effect(self, error: GridError) -> bool:
        """After the fill has ended in this error. If False, it never will."""
        ticket, self._ticket = self._ticket, None
        if ticket is None:
            return False
        if isinstance(error, LinkError | OutcomeUnknownError) and self._settle(ticket):
            return True
        self._stop.release()
        return False

    def _settle(self, ticket: Ticket) -> bool:
        try:
            self._gateway.turn_to_majority()
            return expect(self._gateway.ask(SettleFill(ticket)), Settled).is_committed
        except (DataLostError, OutcomeUnknownError):
            raise
        except GridError as error:
            raise OutcomeUnknownError(
                f"the cache has all of the new entries or none, and no node can tell: {error}"
            ) from None


def refusal(spec: FillSpec, found: Occupied, to_fill: str, to_choose: str) -> CacheStateError:
    """The last two say which options would help."""
    cache = f"the cache {spec.target!r}"
    if found.file is not None:
        problem = f"{found.file.decode()} is in {cache} already"
        return CacheStateError(f"{problem}; load it under another name, or --replace all")
    if found.key is not None and found.stub is not None:
        (key,) = keys_of([found.key], [found.stub])
        more = f", as do {found.duplicates - 1:,} more" if found.duplicates > 1 else ""
        problem = f"the key {key!r:.80} is in {cache} already and comes again{more}"
        return CacheStateError(f"{problem}; pass {to_choose}")
    return CacheStateError(f"{cache} is not empty ({found.entries:,} entries); pass {to_fill}")
