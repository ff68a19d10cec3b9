"""What a node keeps on its host, and the tidying of what dead nodes left there."""

import contextlib
import logging
import shutil
import socket
from pathlib import Path

import platformdirs
from xxhash import xxh3_64_hexdigest

from ...membership.consensus.vote_store import FolderNote, VoteStore
from ...membership.messages import Votes
from ...membership.standing import Standing
from ...membership.view import Member, View
from ...membership.witness import testimony
from ...transport.errors import DiskFullError
from ...transport.host.folders import private_folder, user_scratch
from ...transport.host.locks import hold_for_life, is_released, keep_from_cleaners
from ..config.model import Config
from ..disk.remains import remains_of

log = logging.getLogger("gridnode")

_RETRY_S = 0.5


class StateDir:
    def __init__(self, config: Config, me: Member, note: FolderNote | None) -> None:
        self._node = me.id
        for lock in user_scratch().glob("node-*/lock"):
            if is_released(lock):
                shutil.rmtree(lock.parent, ignore_errors=True)
        self.scratch = private_folder(user_scratch() / f"node-{me.id}")
        hold_for_life(self.scratch / "lock")
        with contextlib.suppress(OSError):  # in a name, as a full disk has no room for content
            (self.scratch / f"workers-{me.workers}").touch()
        # Spill files have no names, so nothing is ever left to tidy in this folder.
        self.spill_folder = user_scratch(config.spill_folder)
        for each in (self.scratch, self.spill_folder):
            keep_from_cleaners(each)
        is_private = config.private_key is not None
        folder = self.scratch / "votes" if is_private else votes_folder(config, note is not None)
        try:
            self._vote_store = VoteStore(folder, me.id, me.host, note)
        except OSError as error:
            shutil.rmtree(self.scratch, ignore_errors=True)
            raise DiskFullError(f"cannot write to {folder}: {error.strerror}") from None
        self._folder, self._retry_at = folder, 0.0
        self.dead_at_start = self._vote_store.all_dead()
        self._to_erase = dict(self.dead_at_start)

    def save(self, votes: Votes) -> bool:
        return self._vote_store.save(votes)

    def has_room(self, now: float) -> bool:
        store = self._vote_store
        if store.trouble is not None and now >= self._retry_at:
            if not self._retry_at:
                problem = f"cannot write to {self._folder}: {store.trouble.strerror}"
                log.error("%s; this node serves on, but may be unable to vote", problem)
            self._retry_at = now + _RETRY_S
            store.save_again()
        if store.trouble is None and self._retry_at:
            log.warning("there is room in %s again", self._folder)
            self._retry_at = 0.0
        return store.trouble is None

    def final_votes(self, node: int) -> Votes | None:
        """Of a node of this host that is dead. None proves nothing."""
        if votes := self._vote_store.final_votes(node):
            self._to_erase[node] = votes
        return votes

    def testimony(self, node: int, standing: Standing) -> Votes | None:
        """Of a node of this host with a data folder. None proves nothing."""
        with remains_of(node, self._vote_store) as remains:
            if votes := remains and testimony(standing, remains):
                self._to_erase |= self._vote_store.all_dead()
            return votes

    def tidy(self, view: View) -> None:
        with contextlib.suppress(OSError):  # the next view will do as well
            for node, votes in list(self._to_erase.items()):
                if not self._is_needed(node, votes.view, view):
                    self._vote_store.erase(node)
                    del self._to_erase[node]

    def _is_needed(self, dead: int, its_view: View | None, view: View) -> bool:
        """A dead node's votes may go once its cluster is past it, or has nobody left here."""
        note = self._vote_store.notes().get(dead)
        if not view.watched.isdisjoint(note.nodes if note else [dead]):
            return True
        if its_view is None or its_view.cluster == view.cluster:
            return False
        return any(map(self._is_other, its_view.listed))

    def has_neighbours(self) -> bool:
        return any(map(self._is_other, self._vote_store.all_nodes()))

    def starting_neighbours(self) -> frozenset[int]:
        return frozenset(filter(self._vote_store.is_starting, self._vote_store.all_nodes())) - {
            self._node
        }

    def workers_of_live_nodes(self) -> dict[int, int]:
        """By node, of whatever cluster, if it has this user and this temporary folder."""
        return {
            int(note.parent.name.removeprefix("node-")): int(note.name.removeprefix("workers-"))
            for note in self.scratch.parent.glob("node-*/workers-*")
            if not is_released(note.with_name("lock"))
        }

    def _is_other(self, node: int) -> bool:
        return node != self._node and self._vote_store.is_alive(node)

    def close(self, has_left: bool) -> None:
        """Unless it left in good order, its votes stay: the others need them."""
        if has_left:
            self._vote_store.erase(self._node)
        shutil.rmtree(self.scratch, ignore_errors=True)


def votes_folder(config: Config, is_persistent: bool) -> Path:
    # By host name as well: hosts may share a home folder, and its locks prove nothing across them.
    network = config.network
    reach = "persistent" if is_persistent else network.host_only
    identity = socket.gethostname(), config.cluster, network.group, reach
    return platformdirs.user_state_path("gridnode") / xxh3_64_hexdigest(ascii(identity).encode())
