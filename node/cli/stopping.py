"""Commands that end a cluster: `shutdown`, which keeps its data, and `wipe`."""

import contextlib
import shutil
import socket
import sys
import time
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from ...membership.consensus.vote_store import erase_votes
from ...transport.errors import ConfigError, RefusedError, UnavailableError
from ...transport.host.locks import is_released
from ...transport.wire.frames import expect
from ...transport.wire.hello import Address, show_address
from ..config.interfaces import resolve
from ..daemon.state_dir import votes_folder
from ..disk.cluster_folder import ClusterFolder, is_in_use, mutex_of
from ..disk.record import read_record
from ..messages import AskShutdown, Stopping
from .common import config_of, connect, say

_STOP_S, _POLL_S = 60.0, 0.05


def _answers(address: Address) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(address, 1):
        return True
    return False


def shutdown(options: Namespace) -> None:
    with connect(options) as manager:
        stopping = expect(manager.gateway.ask(AskShutdown()), Stopping)
    deadline, running = time.monotonic() + _STOP_S, stopping.addresses
    while running := list(filter(_answers, running)):
        if time.monotonic() > deadline:
            raise UnavailableError(f"still running: {', '.join(map(show_address, running))}")
        time.sleep(_POLL_S)
    if stopping.unreached:
        raise UnavailableError(
            f"the others have stopped, but these were not reached: {stopping.unreached}"
        )
    fate = "each keeps its data" if stopping.keeps_data else "without persistence, the data is gone"
    say(f"every node has stopped; {fate}")


def _is_wanted(folder: Path, cluster: ClusterFolder) -> bool:
    try:
        record = read_record(folder)
    except ConfigError:  # of another format
        return True
    return record is None or cluster.is_own(record)


def _other_hosts(cluster: ClusterFolder) -> list[str]:
    with contextlib.suppress(ConfigError):
        pasts = [record.past for _, record in cluster.records()]
        views = [view for past in pasts if (view := past.votes.view)]
        latest = max(views, key=lambda view: view.number, default=None)
        own = {node for past in pasts for node in past.nodes}
        members = latest.listed.values() if latest else ()
        return sorted(f"{m.name} on {m.host}" for m in members if m.id not in own)
    return []


def _confirm(cluster: ClusterFolder, folders: list[Path]) -> None:
    question = f"delete {', '.join(folder.name for folder in folders)} in {cluster.path}"
    if (cluster.path / ".set-aside").exists():
        question += ", and all that was set aside there"
    if not sys.stdin.isatty():
        raise ConfigError(f"to {question}, pass --yes")
    print(f"{question}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RefusedError("nothing was deleted")


def wipe(options: Namespace) -> None:
    config = config_of(options)
    config = replace(config, network=resolve(config.network)[0])
    cluster = ClusterFolder(config)

    def unused_folders() -> list[Path]:
        folders = [folder for folder in cluster.data_folders() if _is_wanted(folder, cluster)]
        in_memory = votes_folder(config, is_persistent=False).glob("[0-9]*.lock")
        if any(map(is_in_use, folders)) or not all(map(is_released, in_memory)):
            raise RefusedError("a node of this cluster runs here; first run: gridnode shutdown")
        return folders

    if (folders := unused_folders()) and not options.yes:
        _confirm(cluster, folders)
    others = _other_hosts(cluster)
    if folders:
        with mutex_of(cluster.path):
            for folder in unused_folders():
                shutil.rmtree(folder)
            shutil.rmtree(cluster.path / ".set-aside", ignore_errors=True)
    erase_votes(votes_folder(config, is_persistent=False), cluster.path)
    erase_votes(votes_folder(config, is_persistent=True), cluster.path)
    say(f"deleted {len(folders)} data folders in {cluster.path}")
    if others:
        say(f"these still hold data of the cluster: {', '.join(others)}; wipe there too")
