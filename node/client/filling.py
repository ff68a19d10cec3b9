"""A fill whose entries the caller stages itself."""

import contextlib
import functools
from collections.abc import Callable

from ...mapreduce.client.commit import Commit
from ...mapreduce.client.restarts import MAX_RESTARTS
from ...mapreduce.client.stop import Stop
from ...mapreduce.fills import (
    Filled,
    FillSpec,
    MayCommit,
    Occupied,
    OccupiedError,
    Staging,
    StartFill,
)
from ...transport.errors import (
    CacheChangedError,
    DiskFullError,
    GridError,
    LinkError,
    MemoryFullError,
    NoClusterError,
    NoQuorumError,
    OutcomeUnknownError,
)
from ...transport.wire.blocking import BlockingLink
from ...transport.wire.frames import REPLY, REQUEST, Done, Failure, expect
from .connections import Connections
from .writing import BulkWriter

Stage = Callable[[BulkWriter], None]


def fill_cache(gateway: Connections, spec: FillSpec, stage: Stage, stop: Stop) -> int:
    """Returns how many of the keys the destination had; zero too if its node never told.

    If that node is lost before the commit, `stage` is called again from the start.
    """
    commit = Commit(gateway, stop)
    for _ in range(MAX_RESTARTS + 1):
        try:
            with gateway.connection() as link:
                return _converse(gateway, link, spec, stage, commit)
        except GridError as error:
            if commit.took_effect(error):
                return 0
            is_lost = isinstance(error, LinkError | OutcomeUnknownError | CacheChangedError)
            if not is_lost and not (
                isinstance(error, NoQuorumError) and gateway.turn_to_majority()
            ):
                raise
    raise NoClusterError(f"the node in use was lost {MAX_RESTARTS + 1} times")


def _converse(
    gateway: Connections, link: BlockingLink, spec: FillSpec, stage: Stage, commit: Commit
) -> int:
    link.write(REQUEST, 1, StartFill(spec))
    while True:
        _, call, message = link.read()
        match message:
            case Staging(cache, segment_count, pin, version):
                perform = functools.partial(gateway.perform, cache, segment_count)
                try:
                    stage(BulkWriter(perform, segment_count, pin, version))
                except (MemoryFullError, DiskFullError) as error:
                    # Wait for the abort, so that the nodes have room again when this fails.
                    with contextlib.suppress(LinkError):
                        link.write(REPLY, call, Failure.of(error))
                        link.read()
                    raise
                link.write(REPLY, call, Done())
            case MayCommit(receipt):
                commit.allow(link, call, receipt)
            case Occupied():
                raise OccupiedError(message)
            case _:
                return expect(message, Filled).duplicates
