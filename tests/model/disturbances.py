"""What may happen to an operation, what that does to the caches, and which errors it explains.

Each runs while the process that reached the aim waits. `release` lets the processes go on.
"""

import contextlib
import signal
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from gridnode.mapreduce import JobError, MapReduceTask, Sum
from gridnode.mapreduce.messages.status import CancelJob, ListActivity
from gridnode.node.cli.operate import status_of
from gridnode.transport.wire.frames import Done, expect
from harness.waiting import wait_until

from .operations import KEYS


def _changes_nothing(state, round_):
    pass


@dataclass
class Disturbance:
    strike: Callable
    explains: Callable  # of the operation's name and kind: the kinds of error
    model: Callable = _changes_nothing
    kinds: tuple[str, ...] = ("key", "keys", "read", "job", "command")


def expire(round_, release):
    round_.caller.tell("expire")


def cancel(round_, release):
    if round_.operation.kind == "command":
        round_.caller.signal(signal.SIGTERM)
    elif round_.operation.kind != "job":
        round_.caller.tell("cancel")
    else:
        release(round_.is_at_a_node)
        gateway = round_.run.manager.gateway
        for job in gateway.ask(ListActivity()).jobs:
            with contextlib.suppress(JobError):
                expect(gateway.ask(CancelJob(job.id)), Done)
                round_.must_fail = True


def interrupt(round_, release):
    round_.caller.tell("interrupt")


def kill_caller(round_, release):
    round_.caller.signal(signal.SIGKILL)


def kill_master(round_, release):
    round_.master.kill()


def kill_other(round_, release):
    round_.other.kill()


def kill_worker(round_, release):
    for worker in round_.random.choice([round_.master, round_.other]).workers():
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()


def stop_node(round_, release):
    node = round_.random.choice([round_.master, round_.other])
    node.signal(signal.SIGTERM)
    release(round_.is_at_a_node)
    assert node.process.wait(60) == 0, node.log


def freeze_node(round_, release):
    """Until it is excluded, so that whatever waits for it has to time out."""
    node, witness = round_.random.sample([round_.master, round_.other], 2)
    node.signal(signal.SIGSTOP)
    release()
    try:
        with round_.run.cluster.connect(round_.run.addresses[witness.name]) as manager:
            wait_until(lambda: len(status_of(manager).members) == 2)
    finally:
        node.signal(signal.SIGCONT)


def restart_all(round_, release):
    """The caller sleeps through it half of the time, and otherwise finds nobody for a while."""
    sleeps, nodes = round_.random.random() < 0.5, round_.run.cluster.nodes.values()
    if sleeps:
        round_.caller.signal(signal.SIGSTOP)
    for node in nodes:
        node.signal(signal.SIGSTOP)
    for node in nodes:
        node.kill()
    release()
    round_.run.mend()
    round_.caller.signal(signal.SIGCONT)


def model_restart(state, round_):
    if not round_.run.is_persistent:
        state["source"], state["target"] = {}, {}


def clear(round_, release):
    release(round_.is_at_a_node)
    round_.run.cache(round_.victim).clear()


def model_clear(state, round_):
    state[round_.victim] = {}


def _store(round_, release, entries, **options):
    release(round_.is_at_a_node)
    task = MapReduceTask(round_.run.cache("one")).mapped_with(lambda key, value: entries)
    task.reduced_with(Sum()).store_in(round_.run.cache(round_.victim), **options)


def _refilled(round_):
    return {key: -value for key, value in round_.given.entries(KEYS + 7, first=0).items()}


def refill(round_, release):
    _store(round_, release, _refilled(round_), replace=True)


def model_refill(state, round_):
    state[round_.victim] = _refilled(round_)


def _appended(round_):
    return round_.given.entries(KEYS, first=-2 * KEYS)


def append(round_, release):
    _store(round_, release, _appended(round_), append=True)


def model_append(state, round_):
    state[round_.victim] = state[round_.victim] | _appended(round_)


def _only(*errors):
    return lambda name, kind: errors


def _node_lost(name, kind):
    return ("OutcomeUnknownError",) if name == "clear" else ()


def _changed(name, kind):
    is_long_read = kind in ("read", "job") or name == "dump"
    return ("CacheChangedError",) if is_long_read and name not in ("len", "get_all") else ()


def _cancelled(name, kind):
    return ({"job": "JobCancelledError", "command": "killed"}.get(kind, "CancelledError"),)


_RESTARTED = _only("DataLostError", "NoClusterError", "NoQuorumError", "OutcomeUnknownError")
DISTURBANCES = {
    "timeout": Disturbance(expire, _only("JobTimeoutError"), kinds=("job",)),
    "cancel": Disturbance(cancel, _cancelled),
    "Ctrl-C": Disturbance(interrupt, _only("KeyboardInterrupt")),
    "killed caller": Disturbance(kill_caller, _only("killed")),
    "killed master": Disturbance(kill_master, _node_lost),
    "killed other node": Disturbance(kill_other, _only()),
    "killed worker": Disturbance(kill_worker, _only(), kinds=("job",)),
    "stopped node": Disturbance(stop_node, _node_lost),
    "frozen node": Disturbance(freeze_node, _node_lost),
    "clear": Disturbance(clear, _changed, model_clear),
    "refill": Disturbance(refill, _changed, model_refill),
    "append": Disturbance(append, _only(), model_append),
    "restart": Disturbance(restart_all, _RESTARTED, model_restart),
}
