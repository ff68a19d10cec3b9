"""Holds each error of a job's master against what really went on."""

import math
import re

from gridnode.transport.errors import (
    DataLostError,
    JobError,
    LinkError,
    NoQuorumError,
    UnavailableError,
)

from .world import Violation

# A fault is felt for a time after its end, until heartbeats are heard and a view is decided.
_AFTERMATH_S = 2.0
_HEAVY_LOSS = 0.1


def cause_of(error, truth, driver, headway_at):
    """Raises `Violation` unless the world was as the error says.

    `headway_at` is when the job last got further than ever under this master.
    """
    master, text = driver.node, str(error)
    match error:
        case LinkError():
            cause, is_true = "the master was gone", master.state != "running"
        case NoQuorumError():
            cause, is_true = "the master had no quorum", _had_no_quorum(truth, master)
        case DataLostError() if segments := _segments_in(text):
            cause = "a segment died with all its holders"
            is_true = all(_was_lost(truth.world, segment) for segment in segments)
        case UnavailableError() if segments := _segments_in(text):
            cause = "a segment's holders were all out of reach"
            is_true = all(_was_out_of_reach(truth, master, segment) for segment in segments)
        case UnavailableError() if named := re.search(r"owners \((.*)\) did not answer", text):
            cause = "an owner did not answer"
            is_true = _could_not_answer(truth, master, named[1].split(", "))
            if not is_true:  # a request, or its outcome, may be lost again and again
                cause, is_true = "messages kept being lost", _was_lossy(truth)
        case JobError() if "has got no further" in text:
            cause, is_true = "the job stalled", _has_stalled(truth, master, headway_at)
        case JobError() if named := re.search(r"worker on .*, (\d+) times", text):
            cause, is_true = "its workers kept dying", driver.workers_died >= int(named[1])
        case _:
            cause, is_true = "", False
    if not is_true:
        raise Violation(f"a job at {master} ended in an unjustified error: {error!r}")
    return cause


def _segments_in(text):
    named = re.search(r"segments? (\d+(, \d+)*)", text)
    return [int(number) for number in named[1].split(", ")] if named else []


def _lately(truth, waited_s=0):
    return list(truth.states(truth.world.time - waited_s - _AFTERMATH_S))


def _lacks_quorum(state, node, view):
    in_touch = [member for member in view.ids if state.in_touch(node.id, member)]
    is_senior_half = 2 * len(in_touch) == len(view.ids) and view.ids[:1] == tuple(in_touch[:1])
    return node.id not in view.ids or not (2 * len(in_touch) > len(view.ids) or is_senior_half)


def _had_no_quorum(truth, master):
    own_view = master.standing.view
    if own_view is None and any(state.is_out_of_reach(master.id) for state in _lately(truth)):
        return True  # a view may list it, but the news of that was cut off
    if own_view is None:  # or the members that it hears have yet to get that view
        members = [node for node in truth.world.running() if node.standing.joined]
        if members and all(_had_no_quorum(truth, member) for member in members):
            return True
    return any(
        _lacks_quorum(state, master, view)
        for state in _lately(truth)
        for view in (state.view, own_view or state.view)
    )


def _was_lost(world, segment):
    """It began anew in a view, and all that held it in the one before have crashed."""
    views = world.decided.values()
    beginnings = {view.placement.epochs[segment] for view in views}
    return any(
        all(world.nodes[node].state == "crashed" for node in view.placement.holders[segment])
        for view in views
        if view.number + 1 in beginnings
    )


def _was_out_of_reach(truth, master, segment):
    """Each holder was left out of the view, and some fault kept it from coming back.

    That may be a member's pause or crash too, as a node is admitted only once all members hear it.
    """
    states = _lately(truth)
    return all(
        any(node not in state.view.ids for state in states)
        and any(not s.in_touch(node, other) for s in states for other in (master.id, *s.view.ids))
        for node in master.standing.view.placement.holders[segment]
    )


def _could_not_answer(truth, master, names):
    """An answer needs the master, the owner and the other owners to be in touch."""
    world = truth.world
    concerned = [master.id, *(node.id for node in world.nodes.values() if node.name in names)]
    return any(
        node in state.view.listed and state.is_out_of_reach(node)
        for state in _lately(truth, world.timing.operation_timeout_s)
        for node in concerned
    )


def _was_lossy(truth):
    states = _lately(truth, truth.world.timing.operation_timeout_s)
    return any(state.loss >= _HEAVY_LOSS for state in states)


def _has_stalled(truth, master, headway_at):
    """Since its last headway, the job has had as many seconds with a fault as it has patience."""
    world = truth.world
    faulty_seconds = sum(
        any(
            state.is_out_of_reach(node)
            for state in truth.states(headway_at + second - _AFTERMATH_S, headway_at + second + 1)
            for node in {*state.view.listed, master.id}
        )
        for second in range(math.ceil(world.time - headway_at))
    )
    # The master counts the seconds that its troubles fall in, so the first and last may be short.
    return faulty_seconds >= world.timing.operation_timeout_s - 1
