"""A stand-in for one of the caller's values."""

from typing import Any, NoReturn

from ....transport.errors import JobError

_WAS_SET = "was set in the caller, and cannot travel"


class Missing:
    """Stands for a value that could not travel. Only a job that uses it fails."""

    def __init__(self, name: str, problem: str, what: str = _WAS_SET) -> None:
        self.__dict__["_text"] = f"{name} {what}: {problem}"

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise JobError(self.__dict__["_text"])

    def __repr__(self) -> str:
        return f"<{self.__dict__['_text']}>"


def unfit(name: str, problem: str) -> Missing:
    """In place of what an import has made here."""
    remedy = "make it on demand from a variable, or open it in `setup`"
    return Missing(name, f"{problem}; {remedy}", "cannot travel, and the worker's own will not do")


_USES = (
    "getattr setattr call bool str format len iter next contains getitem setitem enter exit eq ne "
    "lt le gt ge hash int float index add radd sub rsub mul rmul truediv rtruediv reduce_ex"
)
for _special in _USES.split():
    setattr(Missing, f"__{_special}__", Missing._fail)
