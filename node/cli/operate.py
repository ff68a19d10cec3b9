"""Commands for whoever looks after a cluster."""

import json
import time
from argparse import Namespace

import msgspec

from ...membership.catalog import AcceptLoss
from ...transport.errors import NoClusterError, UnavailableError, printable
from ...transport.wire.frames import expect
from ..client.manager import CacheManager, check_cache_name
from ..messages import AskDeclareDead, AskStatus, Notice, Status
from ..status import CacheStatus, ClusterStatus, is_shown, show_segments
from .common import connect, print_table, say, show_bytes, show_time

_POLL_S = 0.05


def status_of(manager: CacheManager) -> ClusterStatus:
    return expect(manager.gateway.ask(AskStatus()), Status).report


def wait_for_nodes(manager: CacheManager, count: int, deadline: float) -> ClusterStatus:
    while True:
        report = status_of(manager)
        if len(report.members) == count and report.safe:
            return report
        if time.monotonic() > deadline:
            names = ", ".join(member.name for member in report.members) or "none"
            state = "; ".join([f"the members are: {names}", *report.problems])
            raise UnavailableError(f"timed out waiting for {count} nodes; {state}")
        time.sleep(_POLL_S)


def _awaited_status(options: Namespace) -> ClusterStatus:
    deadline = time.monotonic() + options.timeout
    while True:
        try:
            with connect(options) as manager:
                return wait_for_nodes(manager, options.wait_nodes, deadline)
        except NoClusterError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_POLL_S)


def status(options: Namespace) -> None:
    if options.wait_nodes:
        report = _awaited_status(options)
    else:
        with connect(options) as manager:
            report = status_of(manager)
    if options.json:
        print(json.dumps(msgspec.to_builtins(report), indent=2))
        return
    safety = "safe" if report.safe else "not safe: " + "; ".join(report.problems)
    print(f"cluster {report.cluster}, view {report.view_id}, coordinator {report.coordinator}")
    caches = {name: cache for name, cache in report.caches.items() if is_shown(name, cache)}
    if lost := [name for name, cache in caches.items() if cache.lost_segments]:
        print(f"data is lost in: {', '.join(lost)}; clear those, or run: gridnode accept-loss")
        safety = f"the rest is {safety}"
    print(safety)
    if report.safe and not lost:
        print(report.advice.text)
    if report.is_member:  # or else it has no figures, and its members may long be gone
        _print_members(report)
        print()
        rows = [
            (name, _entries(c), show_bytes(c.stored_bytes), c.owners, _remarks(c))
            for name, c in caches.items()
        ]
        print_table([("cache", "entries", "all copies", "owners", ""), *rows])


def _print_members(report: ClusterStatus) -> None:
    is_on_disk = any(member.disk_bytes is not None for member in report.members)
    hosts = {member.address.partition(":")[0] for member in report.members}
    rows: list[list[object]] = [["name", "address", "pid", "workers", "entries", "memory"]]
    rows[0] += ["disk", "free"] * is_on_disk + ["console"]
    for m in report.members:
        disk = [show_bytes(m.disk_bytes), show_bytes(m.disk_free_bytes)] * is_on_disk
        is_local = len(hosts) > 1 and (m.console or "").startswith("http://127.")
        console = f"{m.console} (on its host)" if is_local else m.console
        memory = show_bytes(m.memory_bytes)
        rows.append([m.name, m.address, str(m.pid), m.workers, m.entries, memory, *disk, console])
    print()
    print_table(rows)
    for member in report.members:
        for repair in member.repairs:
            when, state = show_time(repair.time), repair.state
            print(
                f"{member.name} found damage in {show_segments(repair.segments)} at {when}; {state}"
            )


def _entries(cache: CacheStatus) -> object:
    return f"at least {cache.entries_at_least:,}" if cache.entries is None else cache.entries


def _remarks(cache: CacheStatus) -> str:
    lost, away = cache.lost_segments, cache.unavailable_segments
    remarks = {
        f"{show_segments(len(lost))} lost": lost,
        f"{show_segments(len(away))} out of reach": away,
        f"{len(cache.unmerged_segments)} segments await a merge": cache.unmerged_segments,
        "values that lost in a merge": cache.merge_conflicts,
    }
    return "; ".join(text for text, holds in remarks.items() if holds)


def declare_dead(options: Namespace) -> None:
    with connect(options) as manager:
        reply = manager.gateway.ask(AskDeclareDead(list(map(printable, options.names))))
    say(expect(reply, Notice).text)


def accept_loss(options: Namespace) -> None:
    name = None if options.cache is None else check_cache_name(options.cache)
    with connect(options) as manager:
        caches = status_of(manager).caches
        manager.gateway.command(AcceptLoss(name))
    lost = {
        each: segments
        for each, cache in caches.items()
        if name in (None, each) and (segments := {*cache.lost_segments, *cache.unmerged_segments})
    }
    for each, segments in lost.items():
        say(f"cache {each!r}: what was lost of {show_segments(len(segments))} now counts as absent")
    if not lost:
        say("nothing is lost; for segments that are unavailable, see `gridnode declare-dead`")
