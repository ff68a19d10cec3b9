"""What clients ask of a node, besides entries and jobs."""

from ..membership.catalog import CacheAction
from ..membership.view import CacheInfo, Member
from ..transport.frames import Message


class Describe(Message):
    pass


class Description(Message):
    members: tuple[Member, ...]
    caches: dict[str, CacheInfo]
    default_cache: str


class Perform(Message):
    action: CacheAction


class AskStatus(Message):
    pass


class AskUsage(Message):
    pass


class Usage(Message):
    view: int
    entries: dict[str, int]  # by cache, those that the node is the primary for
    stored_bytes: int


class Status(Message):
    report: dict[str, object]


class DeclareDead(Message):
    names: list[str]


class Notice(Message):
    text: str


class Started(Message):
    """From a child node to its parent, once it is a member."""

    address: tuple[str, int]
