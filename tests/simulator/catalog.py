"""Every command of the catalog, among reads and writes of the cache that it changes.

A clear, a removal or a committed fill counts as a write of every key. So once it is acknowledged,
no read through any node may find an earlier value.
"""

from gridnode.membership.catalog import AcceptLoss, Clear, CommitFill, Create, DeclareDead, Remove
from gridnode.transport.errors import NoSuchCacheError

from .fills import abort, stage
from .history import Event
from .workload import SUBMIT_S, Workload, is_error, is_refusal
from .world import Violation

_KEYS = range(4)


class Commands(Workload):
    cache = "changed"

    def __init__(self, world):
        super().__init__(world)
        self._commands = []  # each with its event; those that were refused are dropped
        self._fill_keys = {}
        self._not_found = []  # when each operation that found no cache began and ended
        self.complete(self._command(Create(self.cache)))
        self.repeat(self._operate, 0.08)
        self.repeat(self._change, 0.5)
        self.repeat(self._repair, 0.7)

    def _operate(self):
        key = self.random.choice(_KEYS)
        if self.random.random() < 0.5:
            return self.perform("get", key)
        return self.perform("put", key, next(self.values))

    def _change(self):
        kind = self.random.choice([Clear, Clear, Remove, Create, None, None, None])
        if kind is None:
            yield from self._fill()
            return
        yield from self._command(kind(self.cache))
        if kind is Remove:
            yield self.random.uniform(0, 0.3)
            yield from self._command(Create(self.cache))

    def _fill(self):
        node, how = self.any_node(), self.random.choice(["replace", "add", "overwrite"])
        commit = CommitFill(self.new_id(), self.cache, how)
        keys = self._fill_keys[commit.fill] = self.random.sample(_KEYS, 3)
        if (yield from stage(self, node, commit, keys)):
            yield from self._command(commit, node)
        yield from abort(node, commit.fill)

    def _repair(self):
        """What an operator does who knows which nodes are dead."""
        node = self.any_node()
        if not (view := node.standing.joined):
            return
        dead = tuple(n for n in view.listed if self.world.nodes[n].state == "crashed")
        is_for_good = dead and not view.settings.is_persistent
        if is_for_good and not (yield from self._command(DeclareDead(dead), node)):
            later = [v for v in self.world.decided.values() if v.number > view.number]
            if not any(v.ended or v.listed.keys().isdisjoint(dead) for v in later):
                raise Violation(f"{view.names(dead)} were declared dead, and are still awaited")
        info = view.caches.get(self.cache)
        if info and info.lost:
            yield from self._command(AcceptLoss(self.cache))

    def _command(self, action, node=None):
        node, event = node or self.any_node(), Event("command", self.world.time + SUBMIT_S)
        self._commands.append((action, event))
        error = yield node, action
        self.world.log(f"{action} at {node} since {event.began:.3f}: {error!r}")
        if is_refusal(error):
            self._commands = [each for each in self._commands if each[1] is not event]
        elif not error:
            event.result, event.ended = None, self.world.time
            if not isinstance(action, CommitFill):
                self.tally[f"commands: {type(action).__name__}"] += 1
            self._read_through_laggard()
        return error

    def _read_through_laggard(self):
        members = [node for node in self.world.running() if node.standing.joined]
        if members and self.is_active:
            laggard = min(members, key=lambda node: node.standing.view.number)
            for key in _KEYS:
                self.drive(self.perform("get", key, node=laggard))

    def judge_error(self, error, segment, began):
        super().judge_error(error, segment, began)
        if isinstance(error, NoSuchCacheError):
            self._not_found.append((began, self.world.time))

    def read_back(self):
        for action in Create(self.cache), AcceptLoss(self.cache):
            if error := (yield from self._command(action)):
                raise Violation(f"after the faults, {action} ends with {error!r}")
        for key in _KEYS:
            if is_error(outcome := (yield from self.perform("get", key))):
                raise Violation(f"after the losses were accepted, a get ends with {outcome!r}")

    def check(self):
        # A commit is acknowledged even if it comes to nothing; its caller looks it up in the view.
        committed = {fill for view in self.world.decided.values() for fill, _ in view.commits}
        for action, event in self._commands:
            if isinstance(action, Clear | Remove):
                for key in _KEYS:
                    self._note_write(key, "put", None, event)
            elif isinstance(action, CommitFill) and action.fill in committed:
                self._note_fill(action, event)
        self._note_losses()
        self._check_cache_was_there()
        super().check()

    def _events_of(self, kind):
        return [event for action, event in self._commands if isinstance(action, kind)]

    def _note_write(self, key, kind, value, event):
        self.histories[key].append(Event(kind, event.began, value, None, event.result, event.ended))

    def _note_fill(self, commit, event):
        self.tally[f"commands: CommitFill to {commit.how}"] += 1
        for key in _KEYS:
            if key in self._fill_keys[commit.fill]:
                self._note_write(key, "add" if commit.how == "add" else "put", commit.fill, event)
            elif commit.how == "replace":
                self._note_write(key, "put", None, event)

    def _note_losses(self):
        """A key may vanish with its segment, but only once somebody has accepted that."""
        for key in _KEYS:
            for lost_at in self.world.losses[self.segment(key)]:
                starts = [e.began for e in self._events_of(AcceptLoss) if e.ended >= lost_at]
                if starts:
                    self.histories[key].append(Event("put", max(lost_at, min(starts))))

    def _check_cache_was_there(self):
        for began, ended in self._not_found:
            made = max(e.began for e in self._events_of(Create) if e.ended < began)
            if not any(e.began < ended and e.ended > made for e in self._events_of(Remove)):
                raise Violation(f"the cache was made at {made:.3f}, and not found at {began:.3f}")
