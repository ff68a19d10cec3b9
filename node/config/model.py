"""A node's settings, once read and checked."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ...membership.timing import Timing
from ...membership.view import Layout, Settings
from ...transport.errors import ConfigError
from ...transport.network.secret import Secret, default_key_file
from ...transport.network.sockets import Network
from . import values

EVERYWHERE = "0.0.0.0"  # as the console's address


class ConsoleSettings(Struct, kw_only=True):
    enabled: bool = True
    bind_addr: str = "127.0.0.1"
    port: int = 0
    port_range: int = 0
    token: str | None = None
    hosts: tuple[str, ...] = ()


class Config(Struct, kw_only=True, frozen=True):
    cluster: str = "mapReduceCluster"
    node_name: str | None = None
    key_file: str | None = None
    private_key: bytes | None = None  # set for a cluster that no other process may find or join
    initial_size: int = 1
    start_timeout_s: float = 60.0
    handover_timeout_s: float = 300.0
    print_address: bool = True
    settings: Settings = field(
        default_factory=lambda: Settings("default", {"default": Layout()}, True)
    )
    capacity: float = 1.0
    memory_limit_bytes: int | None = None
    data_dir: str | None = None
    workers: int | None = None
    worker_memory_bytes: int | None = None
    spill_folder: str | None = None
    side_file_bytes: int = 10 << 30
    network: Network = field(default_factory=Network)
    timing: Timing = field(default_factory=Timing)
    console: ConsoleSettings = field(default_factory=ConsoleSettings)
    log_format: str = "plain"
    notes: list[str] = field(default_factory=list)  # for the node to log

    def secret(self) -> Secret:
        if self.private_key is not None:
            return Secret(self.private_key)
        return Secret.from_file(Path(self.key_file) if self.key_file else default_key_file())


def private_config(multicast: bool = False) -> Config:
    return Config(
        cluster=f"private-{os.urandom(6).hex()}",
        private_key=os.urandom(32),
        settings=Settings("default", {"default": Layout()}),
        network=Network(multicast=multicast),
        timing=Timing() if multicast else Timing(discovery_s=0),
    )


def with_persistence(config: Config, data_dir: str | None, is_off: bool) -> Config:
    """A copy, with what the command line gave."""
    if data_dir is None and not is_off:
        return config
    settings = replace(config.settings, is_persistent=not is_off)
    path = config.data_dir if data_dir is None else os.path.abspath(os.path.expanduser(data_dir))
    return replace(config, settings=settings, data_dir=path)


def override(config: Config, name: str | None, workers: int | None) -> Config:
    """A copy, with what the command line or the caller gave."""

    def checked(what: str, value: object, parse: values.Parser, default: object) -> Any:
        try:
            return default if value is None else parse(str(value))
        except ValueError as error:
            raise ConfigError(f"{what}: expected {error}, not {value!r}") from None

    return replace(
        config,
        node_name=checked("name", name, values.name, config.node_name),
        workers=checked("workers", workers, values.whole(1, 1024), config.workers),
    )
