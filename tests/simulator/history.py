"""Checks that the operations on one key could have happened one at a time, in real-time order."""

import math
from dataclasses import dataclass

UNKNOWN = object()


@dataclass
class Event:
    kind: str  # get, put, swap (if it is `expected`), remove (if there is one), add (if not)
    # or increment, whose state is the count
    began: float
    value: object = None  # what it writes; None is absence
    expected: object = None
    result: object = UNKNOWN
    ended: float = math.inf  # an operation of unknown outcome may take effect at any later time


def _step(event, state):
    """The state after the event, or UNKNOWN if its result does not fit this state."""
    if event.kind == "get":
        return state if event.result == state else UNKNOWN
    if event.kind == "put":
        return event.value
    if event.kind == "increment":
        count = (state or 0) + 1
        return count if event.result in (UNKNOWN, count) else UNKNOWN
    if event.kind == "add":
        return event.value if state is None else state
    succeeds = state is not None if event.kind == "remove" else state == event.expected
    if event.result is not UNKNOWN and event.result != succeeds:
        return UNKNOWN
    return event.value if succeeds else state


def is_linearizable(history):
    events = sorted(
        (e for e in history if e.kind != "get" or e.result is not UNKNOWN), key=lambda e: e.began
    )
    if all(event.kind in ("get", "put") for event in events):
        # A doubtful put that nobody read may as well have failed. Each would double the search.
        read = [event.result for event in events if event.kind == "get"]
        events = [e for e in events if e.result is not UNKNOWN or e.value in read]
    required = sum(1 << i for i, event in enumerate(events) if event.result is not UNKNOWN)
    # For each state and set of finished events, the sets of unknown ones used to get there.
    # Having used fewer is never worse, which keeps the search small.
    reached = {}
    stack = [(0, None)]
    while stack:
        done, state = stack.pop()
        if done & required == required:
            return True
        spent, rivals = done & ~required, reached.setdefault((done & required, state), [])
        if any(rival & spent == rival for rival in rivals):
            continue
        rivals.append(spent)
        horizon, certain, doubtful = math.inf, [], []
        for index, event in enumerate(events):
            if event.began > horizon:
                break
            if not done >> index & 1:
                horizon = min(horizon, event.ended)
                after = _step(event, state)
                if after is not UNKNOWN and event.kind == "get":
                    # It changes nothing, so to put it off would gain nothing.
                    certain, doubtful = [(done | 1 << index, after)], []
                    break
                if after is not UNKNOWN:
                    choices = doubtful if event.result is UNKNOWN else certain
                    choices.append((done | 1 << index, after))
        stack += doubtful + certain
    return False
