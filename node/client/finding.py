"""How a caller finds a node: among those that it knows, the listed hosts, or by multicast."""

import ssl
import time
from collections.abc import Iterator

from ...transport.errors import GridError, LinkError, NoClusterError, RefusedError
from ...transport.network.discovery import overhear
from ...transport.wire.blocking import BlockingLink, dial
from ...transport.wire.datagram import Role
from ...transport.wire.hello import VERSION, Address, Hello, show_address, version_mismatch
from ..codec import CODEC
from ..config.model import Config

_MEMBER_PREFERENCE_S = 0.3


def find_node(
    config: Config,
    tls: ssl.SSLContext,
    wanted: str | Address | None,
    known: list[Address],
    search_s: float,
) -> tuple[Address, BlockingLink, Hello]:
    problems: list[GridError] = []
    tried: set[Address] = set()
    names: list[str] = []
    leads = [*known, *config.network.initial_hosts]
    if isinstance(wanted, tuple):
        leads, search_s = [wanted], 0
    for address in _addresses(config, leads, problems, search_s):
        if address in tried:
            continue
        tried.add(address)
        try:
            link, hello = dial(address, config.cluster, tls, CODEC)
        except (LinkError, RefusedError) as problem:
            problems.append(problem)
            continue
        if not isinstance(wanted, str) or hello.name == wanted:
            return address, link, hello
        link.close()
        names.append(hello.name)
        leads += hello.peers
    raise _nobody(config, wanted, names, problems)


def _addresses(
    config: Config, leads: list[Address], problems: list[GridError], search_s: float
) -> Iterator[Address]:
    """`leads` may grow meanwhile."""
    while leads:
        yield leads.pop(0)
    if not search_s or not config.network.multicast:
        return
    from ..config.interfaces import resolve

    began = time.monotonic()
    for heard in overhear(resolve(config.network)[0], config.cluster, config.secret(), search_s):
        who = f"the node at {show_address(heard.address)}"
        if heard.role == Role.CLIENT or not heard.is_of_this_cluster:
            continue
        if not heard.authentic:
            problems[:] = [RefusedError(f"{who} has another cluster key (see keyFile)")]
        elif heard.version.protocol != VERSION.protocol:
            problems[:] = [version_mismatch(heard.version, who)]
        elif heard.role == Role.MEMBER or time.monotonic() - began > _MEMBER_PREFERENCE_S:
            yield heard.address
            while leads:
                yield leads.pop(0)


def _nobody(
    config: Config, wanted: str | Address | None, names: list[str], problems: list[GridError]
) -> GridError:
    network = config.network
    if names:
        return NoClusterError(f"no node is named {wanted!r}; there are: {', '.join(sorted(names))}")
    if refusals := [problem for problem in problems if isinstance(problem, RefusedError)]:
        return refusals[0]
    text = f"no node of the cluster {config.cluster!r} answers"
    if problems:
        return NoClusterError(f"{text}: {problems[0]}")
    where = f"{show_address(network.group)} through {network.bind_addr}"
    return NoClusterError(f"{text} on {where}; start one, or run `gridnode doctor`")
