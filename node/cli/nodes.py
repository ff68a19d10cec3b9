"""Commands that run nodes."""

import contextlib
import itertools
import logging
import re
import signal
import socket
import string
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from ...transport.errors import ConfigError, GridError
from ...transport.wire.hello import Address
from ..client.child import ChildNode
from ..client.connections import Connections
from ..config.interfaces import resolve
from ..config.loading import STARTER
from ..config.model import Config, override
from ..config.resources import usable_resources
from ..disk.cluster_folder import ClusterFolder
from .common import config_of, say

_MAX_NODES = 256


def node(options: Namespace) -> int:
    from ..daemon.lifecycle import run_node

    return run_node(override(config_of(options), options.name, options.workers), logging.INFO)


def init(options: Namespace) -> None:
    path = Path(options.file or options.config or "infinispan.yaml")
    try:
        with path.open("xb") as file:
            file.write(STARTER.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    say(f"wrote {path}; start a node with: gridnode --config {path}")


def _free_names(config: Config) -> Iterator[str]:
    taken: set[str] = set()
    if config.private_key is None:
        with contextlib.suppress(GridError), contextlib.closing(Connections(config)) as cluster:
            cluster.open(None, search_s=0.2)
            taken = set(cluster.member_workers())
    prefix = config.node_name or (
        "" if resolve(config.network)[0].host_only else socket.gethostname()
    )
    letters = (p for n in (1, 2, 3) for p in itertools.product(string.ascii_uppercase, repeat=n))
    names = ("-".join(filter(None, [prefix, "".join(each)])) for each in letters)
    stored = _stored_names(config)
    fresh = (name for name in names if name not in stored)
    return (name for name in itertools.chain(stored, fresh) if name not in taken)


def _stored_names(config: Config) -> list[str]:
    """Of free folders that this command may have made, under whatever name the host had."""
    if not config.settings.is_persistent:
        return []
    prefix = f"{re.escape(config.node_name)}-" if config.node_name else "(.+-)?"
    return [
        record.name
        for folder, record in ClusterFolder(config).free_records()
        if record.name == unquote(folder.name)
        and (
            re.fullmatch(prefix + "[A-Z]{1,3}", record.name)
            or (record.is_unnamed and not config.node_name)
        )
    ]


@contextlib.contextmanager
def local_nodes(
    config: Config, count: int, workers: int | None, log_level: int
) -> Iterator[dict[ChildNode, Address]]:
    """Nodes that share this host's cores and memory, and leave together."""
    if count > _MAX_NODES:
        raise ConfigError(f"one host runs at most {_MAX_NODES} nodes")
    in_all = usable_resources().workers
    network = config.network
    network = replace(
        network, port_range=max(network.port_range, count - 1) * bool(network.bind_port)
    )
    children: list[ChildNode] = []
    try:
        for index, name in zip(range(count), _free_names(config), strict=False):
            share = workers or config.workers or max(1, (in_all + count - 1 - index) // count)
            own = replace(
                config,
                console=replace(
                    config.console, port_range=max(config.console.port_range, count - 1)
                ),
                network=network,
                notes=config.notes * (not index),
            )
            children.append(ChildNode(override(own, name, share), log_level))
        yield {child: child.wait_until_started() for child in children}
    finally:
        for child in children:
            child.ask_to_leave()
        for child in children:
            child.wait()


def cluster(options: Namespace) -> int:
    config = override(config_of(options), options.name, None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    processes = []
    with (
        contextlib.suppress(KeyboardInterrupt),
        local_nodes(config, options.nodes, options.workers, logging.INFO) as children,
    ):
        processes = [child.process for child in children]
        say(f"{options.nodes} nodes are running; Ctrl-C stops them all")
        while any(process.poll() is None for process in processes):
            time.sleep(0.5)
    return int(any(process.returncode for process in processes))
