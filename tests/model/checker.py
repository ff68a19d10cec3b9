"""Whether an outcome, and the state that it left, can be explained."""

import copy

from .caller import Failed

# These stop the caller without a verdict from the cluster.
_UNKNOWN = "OutcomeUnknownError", "killed"
_ABANDONED = "KeyboardInterrupt", "CancelledError"


def _same(outcome, expected):
    if isinstance(expected, Failed):
        return isinstance(outcome, Failed) and outcome.kind == expected.kind
    return not isinstance(outcome, Failed) and outcome == expected


def _orders(before, operate, disturb, may_come_after):
    """The result and the state, with the operation before the disturbance, and after it."""
    state = copy.deepcopy(before)
    result = operate(state)
    disturb(state)
    yield result, state
    if may_come_after:
        state = copy.deepcopy(before)
        disturb(state)
        yield operate(state), state


def _is_mix(state, candidates):
    """For `put_all`, which is atomic for each key only."""
    sources = [candidate["source"] for candidate in candidates]
    keys = set(state["source"]).union(*sources)
    is_rest_same = any(state | {"source": 0} == each | {"source": 0} for each in candidates)
    return is_rest_same and all(
        any(state["source"].get(key) == source.get(key) for source in sources) for key in keys
    )


def fault_in(outcome, after, *, before, kind, operate, disturb, explained, is_restart):
    """None if all is well."""
    # Only one key's operation may go on in a new cluster: there, anything else would find less.
    done = list(_orders(before, operate, disturb, kind == "key" or not is_restart))
    undone = copy.deepcopy(before)
    disturb(undone)
    if any(_same(outcome, result) and after == state for result, state in done):
        return None
    states = [state for _, state in done]
    if not isinstance(outcome, Failed):
        if not any(_same(outcome, result) for result, _ in done):
            return "the result is wrong"
        return None if kind == "keys" and _is_mix(after, states) else "it left a wrong state"
    if outcome.kind not in explained:
        return "nothing explains the error"
    if after == undone:
        return None
    if kind == "keys":
        return None if _is_mix(after, [*states, undone]) else "it stored what it was not given"
    if outcome.kind in _UNKNOWN or (kind == "key" and outcome.kind in _ABANDONED):
        if is_restart:
            states += [state for _, state in _orders(before, operate, disturb, True)]
        return None if after in states else "it took effect in part"
    return "it failed, and yet took effect"
