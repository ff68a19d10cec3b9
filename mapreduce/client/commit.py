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
from ..fills import FillReceipt, FillSpec, Occupied, Settled, SettleFill
from ..grid import Gateway
from .stop import Stop


class Commit:
    def __init__(self, gateway: Gateway, stop: Stop) -> None:
        self._gateway, self._stop = gateway, stop
        self._receipt: FillReceipt | None = None

    def allow(self, link: BlockingLink, call: int, receipt: FillReceipt) -> None:
        self._stop.hold()
        self._receipt = receipt
        link.write(REPLY, call, Done())

    def took_effect(self, error: GridError) -> bool:
        """After the fill has ended in this error. If False, it never will."""
        receipt, self._receipt = self._receipt, None
        if receipt is None:
            return False
        if isinstance(error, LinkError | OutcomeUnknownError) and self._settle(receipt):
            return True
        self._stop.release()
        return False

    def _settle(self, receipt: FillReceipt) -> bool:
        try:
            self._gateway.turn_to_majority()
            return expect(self._gateway.ask(SettleFill(receipt)), Settled).is_committed
        except (DataLostError, OutcomeUnknownError):
            raise
        except GridError as error:
            raise OutcomeUnknownError(
                f"the cache has all of the new entries or none, and no node can tell: {error}"
            ) from None


def refusal(spec: FillSpec, found: Occupied, to_fill: str, to_choose: str) -> CacheStateError:
    """The last two say which options would help."""
    cache = f"the cache {spec.destination!r}"
    if found.file is not None:
        problem = f"{found.file.decode()} is in {cache} already"
        return CacheStateError(f"{problem}; load it under another name, or --replace all")
    if found.key is not None and found.stub is not None:
        (key,) = keys_of([found.key], [found.stub])
        more = f", as do {found.duplicates - 1:,} more" if found.duplicates > 1 else ""
        problem = f"the key {key!r:.80} is in {cache} already and comes again{more}"
        return CacheStateError(f"{problem}; pass {to_choose}")
    return CacheStateError(f"{cache} is not empty ({found.entries:,} entries); pass {to_fill}")
