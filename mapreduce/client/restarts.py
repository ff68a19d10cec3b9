"""When a caller starts its job again under another master."""

from ...transport.errors import (
    CacheChangedError,
    GridError,
    JobError,
    LinkError,
    NoQuorumError,
    OutcomeUnknownError,
)
from ..grid import Gateway
from ..spec import JobSpec

MAX_RESTARTS = 8


def check_restart(job: JobSpec, error: GridError, restarts_left: int, gateway: Gateway) -> None:
    """Raise, unless the job that ended in this error should be submitted again."""
    if isinstance(error, CacheChangedError):
        raise JobError(str(error)) from error
    if isinstance(error, NoQuorumError) and restarts_left and gateway.turn_to_majority():
        return
    is_call = job.call is not None
    # A job's only unknown outcome is that of its commit, which has turned out not to be.
    is_uncommitted = isinstance(error, OutcomeUnknownError) and not is_call
    if not isinstance(error, LinkError) and not is_uncommitted:
        raise error
    if restarts_left:
        return
    if is_call:
        lost = "the node that led the job was lost"
        raise OutcomeUnknownError(f"{lost}, and it may or may not have ended") from error
    raise JobError(f"the job lost its master {MAX_RESTARTS + 1} times") from error
