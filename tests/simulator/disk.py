"""A simulated data folder. It loses what is not synced, tears, rots, fills up and fails."""

import copy

import msgspec

from gridnode.membership.past import Past
from gridnode.node.storage.disk import Append, Checkpoint


class Folder:
    """It is the core's `Disk`, and the `Remains` of the nodes that have run in it."""

    def __init__(self):
        self.node = None  # the latest to run in it
        self.is_gone = self.is_closed = False
        self.room_bytes = 1 << 40
        self.harmed = set()  # slots
        self.times_set_aside = 0
        self._record = msgspec.msgpack.encode(Past())
        self._checkpoints, self._logs, self._blocks, self._trace = {}, {}, {}, {}

    @property
    def past(self):
        return msgspec.msgpack.decode(self._record, type=Past)

    def save(self, past):
        self._record = msgspec.msgpack.encode(past)
        return True

    @property
    def size(self):
        records = [record for log in self._logs.values() for _, record in log]
        return sum(map(len, [*self._checkpoints.values(), *self._blocks.values(), *records]))

    def copy(self):
        node, self.node = self.node, None
        twin, self.node = copy.deepcopy(self), node
        twin.save(self.past.as_copy(self.is_closed))
        return twin

    def erase_data(self):
        self._checkpoints, self._logs, self._blocks, self._trace = {}, {}, {}, {}

    # Reading

    def traced(self):
        return dict(self._trace)

    def places(self):
        return {*self._checkpoints, *self._logs}

    def checkpoint(self, place):
        return self._checkpoints.get(place)

    def log(self, place, after):
        return iter([record for position, record in self._logs.get(place, ()) if position > after])

    def block_ids(self):
        return list(self._blocks)

    def block(self, block_id):
        return self._blocks.get(block_id, b"")

    # Writing

    def tear(self, commit):
        """Its blocks reach the disk first, and only in part."""
        self._blocks |= {key: data[: len(data) // 2] for key, data in commit.blocks.items()}

    def write(self, commit):
        self.times_set_aside += commit.set_aside
        self._blocks |= commit.blocks
        for step in commit.steps:
            if type(step) is Append:
                self._logs.setdefault(step.place, []).append((step.position, step.record))
            elif type(step) is Checkpoint:
                self._checkpoints[step.place] = step.record
                if not step.keeps_log:
                    self._logs.pop(step.place, None)
            else:
                for table in (self._checkpoints, self._logs, self._trace):
                    table.pop(step.place, None)
                continue
            self._trace[step.place] = step.position
        for block_id in commit.freed:
            self._blocks.pop(block_id, None)

    # Damage

    def rot_blocks(self):
        self._blocks = dict.fromkeys(self._blocks, b"rot")
        self.harmed.add("any")

    def rot(self, random):
        """Flips a bit, or loses a record or the end of a log. Returns what it did."""

        def flipped(data):
            at = random.randrange(len(data))
            return data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :]

        logs = [place for place, log in self._logs.items() if log]
        kinds = ["block"] * bool(self._blocks) + ["checkpoint"] * bool(self._checkpoints)
        kind = random.choice([*kinds, *["log", "log's end"] * bool(logs)] or ["nothing"])
        if kind == "block":
            key = random.choice(list(self._blocks))
            self._blocks[key] = random.choice([flipped(self._blocks[key] or b"."), b""])
            self.harmed.add("any")
        elif kind == "checkpoint":
            place = random.choice(list(self._checkpoints))
            self._checkpoints[place] = flipped(self._checkpoints[place])
            if random.random() < 0.3:
                del self._checkpoints[place]
            self.harmed.add(place.slot)
        elif kind != "nothing":
            log = self._logs[place := random.choice(logs)]
            at = random.randrange(len(log))
            log[at:] = [(log[at][0], flipped(log[at][1])), *log[at + 1 :]] if kind == "log" else []
            self.harmed.add(place.slot)
        return kind
