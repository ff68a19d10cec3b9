"""How a node proves the deaths of its host's other nodes, where those have data folders.

A released lock proves only that a node is down. Its votes are final once that is written in its
folder, so that no successor adds to them.
"""

from typing import Protocol

from .messages import Votes
from .past import Past
from .standing import Standing


class Remains(Protocol):
    """What a dead node has left on this host. Meanwhile no node can start in its folder."""

    past: Past  # the latest that was saved in that folder
    is_gone: bool  # the folder was deleted, moved or replaced, so only a copy can follow

    def save(self, past: Past) -> bool: ...


def to_look_for(standing: Standing) -> list[int]:
    """The members whose remains would be of use."""
    view, peers = standing.view, standing.peers
    if view is None or (view.ended and standing.me.id in view.by_id):
        return []
    nodes = [n for n in peers.deaths.electorate(view) if n != standing.me.id]
    if standing.joined is None:
        return nodes
    # After a restart, one that it has never heard may be just about to start.
    return [n for n in nodes if n in peers.detector.heartbeats or n in peers.detector.suspects]


def testimony(standing: Standing, remains: Remains) -> Votes | None:
    """Only a member makes votes final, so that in each view some voter is left."""
    view, past = standing.view, remains.past
    assert view is not None
    if remains.is_gone:
        return past.made_final_in(view).votes
    if past.votes.are_final_in(view):
        return past.votes
    if standing.joined is None:
        return None
    last = past.votes.view
    if last is not None and last.cluster == view.cluster and last.number > view.number:
        return past.votes  # that view comes first, and this node may be no member of it
    past = past.made_final_in(view)
    return past.votes if remains.save(past) else None
