"""A stand-in for one of the caller's values."""

from typing import Any, NoReturn

from ....transport.errors import JobError


class Missing:
    """Stands for a value that could not travel. Only a job that uses it fails."""

    def __init__(self, name: str, problem: str) -> None:
        self.__dict__["_text"] = f"{name} was set in the caller, and cannot travel: {problem}"

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise JobError(self.__dict__["_text"])

    def __repr__(self) -> str:
        return f"<{self.__dict__['_text']}>"


_USES = (
    "getattr setattr call bool str format len iter next contains getitem setitem enter exit eq ne "
    "lt le gt ge hash int float index add radd sub rsub mul rmul truediv rtruediv reduce_ex"
)
for _special in _USES.split():
    setattr(Missing, f"__{_special}__", Missing._fail)
