"""The latest views of one node, for peers that are behind, and its own fetching when it is."""

from collections import deque

from .effects import Effect, Send
from .messages import Fetch, Views
from .timing import TICK_S
from .view import View

_VIEWS_KEPT = 32


class History:
    def __init__(self) -> None:
        self._views: deque[View] = deque(maxlen=_VIEWS_KEPT)
        self._fetched: dict[int, tuple[int, float]] = {}  # by cluster: after which view, and when

    def add(self, view: View) -> None:
        self._views.append(view)

    def forget(self, cluster: int) -> None:
        self._views = deque((view for view in self._views if view.cluster != cluster), _VIEWS_KEPT)

    def was_in(self, cluster: int) -> bool:
        return any(view.cluster == cluster for view in self._views)

    def is_past(self, cluster: int) -> bool:
        """Whether this node has left that cluster behind, or been in one that has."""
        return self.was_in(cluster) or any(cluster in view.merges.replaces for view in self._views)

    def merged_away(self, cluster: int) -> list[View]:
        """Its last view, if it ended in order to merge."""
        return [view for view in self._views if view.cluster == cluster and view.ended == "merged"]

    def fetch(self, node: int, cluster: int, after: int, now: float) -> list[Effect]:
        """After zero, only the latest view comes."""
        last_after, last_at = self._fetched.get(cluster, (-1, 0.0))
        if after == last_after and now - last_at < TICK_S:
            return []
        self._fetched[cluster] = after, now
        return [Send(node, Fetch(cluster, after))]

    def on_fetch(self, sender: int, fetch: Fetch) -> list[Effect]:
        views = [v for v in self._views if v.cluster == fetch.cluster and v.number > fetch.number]
        if not views:
            return []
        return [Send(sender, Views(views if fetch.number else views[-1:]))]
