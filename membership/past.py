"""What a data folder remembers of its nodes' membership. This is part of the folder's format."""

from msgspec import Struct, field
from msgspec.structs import replace

from .messages import Votes
from .view import View

_PREDECESSORS_KEPT = 32


class Merging(Struct, frozen=True):
    ended: View  # the last view of a cluster that ended in order to merge
    node: int  # which member of it the folder was
    tenure: int  # of the data that it has to bring


class Past(Struct, frozen=True, kw_only=True):
    votes: Votes = field(default_factory=Votes)
    nodes: tuple[int, ...] = ()  # that have run in it, and that a view may list; the latest last
    is_copy: bool = False  # these two as in a `Claim`
    may_lack_writes: bool = False
    has_left: bool = False  # the cluster of its votes, which has ended or gone on without it
    tenure: int = 1  # counts the clusters that it has left, as their logs' positions may clash
    merging: Merging | None = None
    is_outdated: bool = False  # as in a `Claim`

    @property
    def view(self) -> View | None:
        return None if self.has_left else self.votes.view

    def as_copy(self, was_closed: bool) -> "Past":
        return replace(self, is_copy=True, may_lack_writes=self.may_lack_writes or not was_closed)

    def made_final_in(self, view: View) -> "Past":
        """No later node of this folder votes in that view, or an earlier one."""
        final_until = self.votes.final_until
        final_until = final_until | {
            view.cluster: max(view.number, final_until.get(view.cluster, 0))
        }
        return replace(self, votes=replace(self.votes, final_until=final_until))

    def worth_remembering(self) -> tuple[int, ...]:
        views = [view for view in (self.votes.view, self.votes.accepted) if view]
        recent = self.nodes[-_PREDECESSORS_KEPT:]
        return tuple(n for n in self.nodes if n in recent or any(n in v.listed for v in views))
