"""One primary's part in holding a cache to its `maxCount` or `maxSize`.

It may add a little, its *credit*, unasked. Then it takes a *census* of all primaries' weights. If
the cache is full it refuses the write, or has the primary with the oldest entry evict some. All
credits together are a twentieth of the limit, so that is how far the cache can stray from it.
"""

import heapq
from collections import defaultdict

from ...membership.effects import Effect, Send
from ...membership.view import Bound, View
from ...transport.encoding.batch import Batch
from ...transport.errors import MemoryFullError
from ..storage.log import Removal
from ..storage.recency import Recency, weights_of
from ..storage.store import Store
from .counters import CacheCounters
from .messages import AskWeight, Weight
from .progress import RETRY_S
from .replicator import Replicator
from .turn import NotYetError, Turn

_CREDITS_PER_LIMIT = 20
_EVICTED_AT_ONCE = 2000


class _Census:
    def __init__(self, number: int, wanted: int, evict_to: dict[int, int]) -> None:
        self.number, self.wanted, self.evict_to = number, wanted, evict_to  # the last by node
        self.answers: dict[int, Weight] = {}
        self.asked_at = float("-inf")


class BoundedCache:
    """Lives for one topology, and one generation of its cache. Its methods add to `effects`."""

    def __init__(
        self,
        me: int,
        view: View,
        name: str,
        store: Store,
        replicator: Replicator,
        counters: CacheCounters,
    ) -> None:
        self.effects: list[Effect] = []
        self._me, self._view, self._name, self._store = me, view, name, store
        self._replicator, self._counters = replicator, counters
        self._bound: Bound = view.settings.bounds[name]
        self._generation, slots = view.caches[name].generation, view.slots_of(view.caches[name])
        self._primaries = sorted({view.primaries[slot] for slot in slots} - {0})
        self._step = self._bound.limit // (_CREDITS_PER_LIMIT * max(1, len(self._primaries)))
        if not self._bound.is_in_bytes:
            self._step = min(self._step, _EVICTED_AT_ONCE // 2)
        self._limit = self._bound.limit
        if not self._bound.evicts:  # the segments that are out of reach keep their share
            self._limit = self._limit * sum(view.primaries[s] != 0 for s in slots) // len(slots)
        self._recency: dict[int, Recency] = {}  # by slot
        for slot in (slot for slot in slots if slot in replicator.slots):
            known = store.replicas[slot].recency
            if self._generation not in known:
                known[self._generation] = Recency(self._bound.is_in_bytes)
            self._recency[slot] = known[self._generation]
        self._credit = -1  # the cache may be past its limit already
        self._room, self._counted_at = 0, float("-inf")
        self._census: _Census | None = None
        self._rounds = 0
        self._asked: dict[int, AskWeight] = {}  # by node, and yet to be answered

    # For the primary's operations

    def touch(self, slot: int, keys: list[bytes], now: float) -> None:
        self._recency[slot].touch(keys, now)

    def admit(self, slot: int, batch: Batch, turn: Turn, now: float) -> None:
        """The last thing before a write."""
        self._refresh(slot, turn, now)
        weights = weights_of(batch, self._bound.is_in_bytes)
        if (heaviest := max(weights.values(), default=0)) > self._bound.limit:
            raise MemoryFullError(
                f"an entry of {heaviest:,} bytes is past the {self._bound.setting} "
                f"of the cache {self._name!r}"
            )
        turn.overdraw(2 * len(weights) - 2)
        growth = max(0, self._recency[slot].growth(weights))
        if self._bound.evicts:
            self.await_eviction(turn, now)
        elif growth:
            self._await_credit(growth, turn, now)
        self._credit -= growth
        self._room -= growth

    def _await_credit(self, growth: int, turn: Turn, now: float) -> None:
        if growth <= self._credit:
            return
        if self._counted_at != now or growth <= self._room:
            self._count(growth, turn, now)
        if self._counted_at == now and growth > self._room:
            raise MemoryFullError(
                f"the cache {self._name!r} is at its {self._bound.setting}; "
                "remove entries, raise that, or set whenFull: REMOVE"
            )
        if growth > self._credit:
            raise NotYetError

    def recount(self) -> None:
        """After entries have come that it could not refuse."""
        self._credit = min(self._credit, -1)

    def await_eviction(self, turn: Turn, now: float) -> None:
        if self._bound.evicts and self._credit < 0:
            self._count(0, turn, now)
            if self._credit < 0:
                raise NotYetError

    # The census

    def _count(self, wanted: int, turn: Turn, now: float) -> None:
        if self._census is None:
            self._begin_round(wanted, {})
        self.advance(turn, now)

    def _begin_round(self, wanted: int, evict_to: dict[int, int]) -> None:
        self._rounds += 1
        self._census = _Census(self._rounds, wanted, evict_to)

    def on_message(self, node: int, message: AskWeight | Weight) -> None:
        """Then `advance`."""
        if isinstance(message, AskWeight):
            self._asked[node] = message
        elif self._census is not None and message.round == self._census.number:
            self._census.answers[node] = message

    def advance(self, turn: Turn, now: float) -> None:
        """May raise `NotYetError`."""
        for node, ask in list(self._asked.items()):
            reserved = max(self._credit - self._step, self._census.wanted if self._census else 0)
            self.effects.append(Send(node, self._weigh(ask, reserved, turn, now)))
            del self._asked[node]
        if self._census is None and self._bound.evicts and self._credit < 0 and self._recency:
            self._begin_round(0, {})
        while census := self._census:
            others = [n for n in self._primaries if n != self._me and n not in census.answers]
            if others and now - census.asked_at >= RETRY_S:
                census.asked_at = now
                self.effects += [Send(node, self._ask(census, node)) for node in others]
            if others:
                return
            # Its own last, so that no write of its own is left out.
            census.answers[self._me] = self._weigh(self._ask(census, self._me), 0, turn, now)
            self._conclude(census, now)

    def _ask(self, census: _Census, node: int) -> AskWeight:
        where = self._view.cluster, self._view.number, self._generation
        return AskWeight(*where, census.number, census.evict_to.get(node))

    def _conclude(self, census: _Census, now: float) -> None:
        answers, self._census = census.answers, None
        room = self._limit - sum(answer.weight for answer in answers.values())
        if room < 0 and self._bound.evicts:
            oldest = max(answers, key=lambda node: answers[node].oldest_age_s)
            excess = self._step - room
            amount = min(excess, max(1, 2 * self._step, excess // len(answers)))
            self._begin_round(0, {oldest: answers[oldest].weight - amount})
            return
        granted = census.wanted if census.wanted <= room else 0
        self._credit = granted + max(0, min(self._step, room - granted))
        self._room, self._counted_at = room, now

    def sweep(self) -> None:
        self._credit = min(self._credit, self._step)  # a write that it was granted for may be gone

    # Its own entries

    def _refresh(self, slot: int, turn: Turn, now: float) -> None:
        if not self._recency[slot].is_current:
            segment = self._store.replicas[slot].segment(self._generation)
            turn.spend(2 * segment.most_entries)
            self._recency[slot].refresh(segment.read(), now)

    def _weigh(self, ask: AskWeight, reserved: int, turn: Turn, now: float) -> Weight:
        turn.spend(len(self._recency) // 4)
        for slot in self._store.damaged & self._recency.keys():  # the next view takes it away
            self._recency[slot] = Recency(self._bound.is_in_bytes)
            self._recency[slot].is_current = True
        for slot in [slot for slot, each in self._recency.items() if not each.is_current]:
            self._refresh(slot, turn, now)
        weight = sum(each.weight for each in self._recency.values())
        oldest = [(each.oldest_use, slot) for slot, each in self._recency.items() if each.entries]
        heapq.heapify(oldest)
        if ask.evict_to is not None and weight > ask.evict_to and oldest:
            weight -= self._evict(oldest, weight - ask.evict_to, turn, now)
        age_s = now - oldest[0][0] if oldest else -1
        view = self._view
        return Weight(
            view.cluster, view.number, self._generation, ask.round, weight + reserved, age_s
        )

    def _evict(self, oldest: list[tuple[float, int]], amount: int, turn: Turn, now: float) -> int:
        """`oldest` is a heap of each slot's oldest use. Returns the weight that has gone."""
        # Another primary may have older entries than those that were used since then.
        used_until = max(oldest[0][0], (oldest[0][0] + now) / 2)
        victims, gone, count = defaultdict[int, list[bytes]](list), 0, 0
        while oldest and gone < amount and count < _EVICTED_AT_ONCE and oldest[0][0] <= used_until:
            _, slot = heapq.heappop(oldest)
            key, weight = (recency := self._recency[slot]).pop_oldest()
            victims[slot].append(key)
            gone, count = gone + weight, count + 1
            if recency.entries:
                heapq.heappush(oldest, (recency.oldest_use, slot))
        for slot, keys in victims.items():
            self._replicator.log(slot, Removal(self._generation, keys, "evict"), now)
        self._counters.evictions += count
        turn.overdraw(4 * count + 16 * len(victims))
        return gone
