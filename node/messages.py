"""What clients ask of a node, besides entries and jobs."""

from ..membership.catalog import CacheAction
from ..membership.view import CacheInfo, Member
from ..transport.wire.frames import Message
from .status import ClusterStatus, Footprint, Holdings, Reading, Repair


class Describe(Message):
    pass


class Description(Message):
    members: tuple[Member, ...]
    caches: dict[str, CacheInfo]
    default_cache: str
    lineages: tuple[int, ...]  # that of its data, and then those that have merged into it


class AskCommand(Message):
    action: CacheAction


class AskStatus(Message):
    pass


class AskUsage(Message):
    pass


class Usage(Message):
    view: int
    caches: dict[str, Holdings]
    stored_bytes: int
    lacking_bytes: int  # of the copies that fit nowhere, in the slots that it leads
    console: str | None  # not in the view: it holds a token, and datagrams are not encrypted
    footprint: Footprint
    repairs: list[Repair]
    limit_bytes: int  # of `stored_bytes`
    shares_room: bool  # its limit grows when another node of its host leaves


class AskReadings(Message):
    pass


class Readings(Message):
    readings: list[Reading]


class Status(Message):
    report: ClusterStatus


class AskDeclareDead(Message):
    names: list[str]


class AskShutdown(Message):
    pass


class StopNow(Message):
    """To a node that no view can tell."""


class Stopping(Message):
    addresses: list[tuple[str, int]]
    unreached: str  # the names of members
    keeps_data: bool


class Notice(Message):
    text: str


class Started(Message):
    """From a child node to its parent, once it is a member."""

    address: tuple[str, int]


class HoldCaches(Message):
    """Remove these when the link closes. They take the place of any that it has named before."""

    names: list[str]
