"""What a dead node with persistence has left on this host, for a witness."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ...membership.consensus.vote_store import VoteStore
from ...membership.past import Past
from ...transport.errors import ConfigError
from ...transport.host.twin_file import TwinFile
from .cluster_folder import is_in_use, mutex_of
from .record import Record, read_record, record_paths, stamp_of


class FolderRemains:
    def __init__(self, past: Past, folder: Path, record: Record | None) -> None:
        self.past, self.is_gone = past, record is None
        self._folder, self._record = folder, record

    def save(self, past: Past) -> bool:
        assert self._record is not None
        paths = record_paths(self._folder)
        with contextlib.suppress(OSError), contextlib.closing(TwinFile(paths)) as twins:
            return twins.save(replace(self._record, past=past).encoded(), is_durable=True)
        return False


@contextlib.contextmanager
def remains_of(node: int, vote_store: VoteStore) -> Iterator[FolderRemains | None]:
    """None unless the node ran on this host, and no node runs in its folder now."""
    with contextlib.ExitStack() as held:
        try:
            remains = _find(node, vote_store, held)
        except (OSError, ConfigError):  # the next look will do as well
            remains = None
        yield remains


def _find(node: int, vote_store: VoteStore, held: contextlib.ExitStack) -> FolderRemains | None:
    notes = vote_store.notes()
    theirs = [each for each, note in notes.items() if node in note.nodes]
    if not theirs:
        return None
    stamp = notes[theirs[0]].stamp
    latest = max((n for n in notes if notes[n].stamp == stamp), key=lambda n: notes[n].start)
    folder = Path(os.fsdecode(notes[latest].path))
    if (votes := vote_store.final_votes(latest)) is None:
        return None
    if stamp_of(folder) != stamp:
        return FolderRemains(Past(votes=votes), folder, None)
    held.enter_context(mutex_of(folder.parent, wait=False))
    record = read_record(folder)
    if record is None or record.past.votes.view is None:  # its record was lost
        return FolderRemains(Past(votes=votes), folder, None)
    return None if is_in_use(folder) else FolderRemains(record.past, folder, record)
