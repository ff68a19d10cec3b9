"""Asks where a job would run for the digests of some packages."""

import contextlib
from collections.abc import Iterator

from ....transport.errors import JobError, OutcomeUnknownError
from ...grid import Gateway
from ...shipping.packages import package_digests
from ...spec import Call
from ...workload import OffGrid
from ..calls import prepare_call, result_of
from ..stop import Stop


def survey(gateway: Gateway | OffGrid, stop: Stop, names: list[str]) -> Iterator[dict[str, str]]:
    """One node's answer at a time, as the first is usually all that is needed."""
    if isinstance(gateway, OffGrid):
        yield from gateway.call_everywhere(package_digests, names)
        return
    for node in (None, *gateway.member_workers()):
        call = Call("", node, retries=int(node is None))
        submission = prepare_call(gateway, call, "", (package_digests, [names], {}), stop)
        with contextlib.suppress(JobError, OutcomeUnknownError):  # the node may have gone
            yield result_of(submission, retries=1)
        stop.check()
