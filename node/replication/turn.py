"""Holds a primary's bulk work to so much in each turn of the node's loop."""

_UNITS_PER_TURN = 8000  # one is about a microsecond


class NotYetError(Exception):
    """The operation has changed nothing, and is tried again at the primary's next `resume`."""


class Turn:
    def __init__(self) -> None:
        self._units_left = _UNITS_PER_TURN

    @property
    def is_over(self) -> bool:
        return self._units_left <= 0

    @property
    def units_left(self) -> int:
        return self._units_left

    def spend(self, units: int) -> None:
        """The last piece of a turn may overdraw it, so that none is too large for any turn."""
        if self._units_left <= 0:
            raise NotYetError
        self._units_left -= units

    def overdraw(self, units: int) -> None:
        """For work that is done already."""
        self._units_left -= units
