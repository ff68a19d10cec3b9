"""From a file to a `Config`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...membership.timing import Timing
from ...membership.view import Bound, Layout, Settings
from ...transport.errors import printable
from ...transport.network.sockets import Network
from .document import Document
from .model import Config, ConsoleSettings
from .schema import SCHEMA, Checker
from .stacks import apply_chosen_stack

STARTER = Path(__file__).with_name("starter.yaml")
_TCP_PORT = 7800
_CONTAINER = "infinispan.cacheContainer"


def load_config(
    path: str | os.PathLike[str] | None, properties: Mapping[str, object] | None = None
) -> Config:
    """With no path: the file that GRIDNODE_CONFIG names, or else the defaults."""
    path = path or os.environ.get("GRIDNODE_CONFIG")
    file, label = (Path(path), printable(os.fspath(path))) if path else (STARTER, "the defaults")
    given = {key: str(value) for key, value in (properties or {}).items()}
    document = Document(file, label, given)
    checker = Checker(label)
    apply_chosen_stack(document.content, checker)
    config = _build(checker.check(document.content, SCHEMA).get("infinispan", {}), checker, file)
    notes = list(config.notes)
    if checker.without_effect:
        notes.append(f"{label}: these have no effect: {', '.join(checker.without_effect)}")
    for name in sorted(given.keys() - document.used_properties):
        notes.append(printable(f"-D {name} has no effect: there is no ${{{name}}} in {label}"))
    return replace(config, notes=notes)


def _present(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _build(root: dict[str, Any], checker: Checker, file: Path) -> Config:
    container, jobs, stack = (
        root.get(key, {}) for key in ("cacheContainer", "mapReduce", "jgroups")
    )
    transport = container.get("transport", {})

    def beside_file(path: str | None) -> str | None:
        return path and str(file.absolute().parent / os.path.expanduser(path))

    return Config(
        settings=_settings(container, checker),
        capacity=_capacity(container, checker),
        network=_network(stack, checker),
        timing=_timing(stack, transport, checker),
        console=ConsoleSettings(**root.get("console", {})),
        **_present(
            log_format=root.get("logging", {}).get("format"),
            cluster=transport.get("cluster"),
            node_name=transport.get("nodeName"),
            key_file=beside_file(transport.get("keyFile")),
            initial_size=transport.get("initialClusterSize"),
            start_timeout_s=transport.get("initialClusterTimeout"),
            handover_timeout_s=transport.get("handoverTimeout"),
            print_address=stack.get("pbcast.GMS", {}).get("print_local_addr"),
            memory_limit_bytes=container.get("memory", {}).get("maxSize"),
            data_dir=beside_file(container.get("persistence", {}).get("path")),
            workers=jobs.get("workers"),
            worker_memory_bytes=jobs.get("workerMemory"),
            spill_folder=beside_file(jobs.get("spillFolder")),
            side_file_bytes=jobs.get("sideFileCache"),
        ),
    )


def _settings(container: dict[str, Any], checker: Checker) -> Settings:
    layouts, bounds = {}, {}
    for name, kinds in container.get("caches", {}).items():
        if len(kinds) > 1:
            raise checker.error(
                f"{_CONTAINER}.caches.{name}", "is distributed or replicated, not both"
            )
        options = next(iter(kinds.values()), {})
        owners = 0 if "replicatedCache" in kinds else options.get("owners")
        layouts[name] = Layout(**_present(segment_count=options.get("segments"), owners=owners))
        if memory := options.get("memory"):
            where = f"{_CONTAINER}.caches.{name}.{next(iter(kinds))}.memory"
            bounds[name] = _bound(memory, where, checker)
    default = container.get("defaultCache")
    if default is not None and layouts and default not in layouts:
        problem = f"{default!r} is not among the caches: {', '.join(layouts)}"
        raise checker.error(f"{_CONTAINER}.defaultCache", problem)
    default = default or (next(iter(layouts)) if len(layouts) == 1 else "default")
    is_persistent = container.get("persistence", {}).get("enabled", True)
    return Settings(default, {default: Layout()} | layouts, is_persistent, bounds=bounds)


def _bound(memory: dict[str, Any], where: str, checker: Checker) -> Bound:
    if ("maxCount" in memory) == ("maxSize" in memory):
        raise checker.error(where, "needs either maxCount or maxSize")
    limit = memory.get("maxSize") or memory["maxCount"]
    return Bound(limit, "maxSize" in memory, memory.get("whenFull") == "REMOVE")


def _capacity(container: dict[str, Any], checker: Checker) -> float:
    caches = [kinds.get("distributedCache", {}) for kinds in container.get("caches", {}).values()]
    factors = {cache["capacityFactor"] for cache in caches if "capacityFactor" in cache}
    if len(factors) > 1:
        problem = "capacityFactor holds for the whole node, so the caches must agree on it"
        raise checker.error(f"{_CONTAINER}.caches", problem)
    return 0.0 if container.get("zeroCapacityNode") else next(iter(factors), 1.0)


def _network(stack: dict[str, Any], checker: Checker) -> Network:
    options = stack.get("UDP", {}) | stack.get("TCP", {})
    options.pop("loopback", None)  # a node never needs to hear itself
    if "TCPPING" not in stack:
        return Network(**options)
    listed = stack["TCPPING"].get("initial_hosts")
    if not listed:
        raise checker.error("infinispan.jgroups.TCPPING", "needs initial_hosts")
    spread = stack["TCPPING"].get("port_range", options.get("port_range", 0))
    options = {"bind_port": _TCP_PORT, "port_range": spread} | options
    firsts = [(host, port or options["bind_port"] or _TCP_PORT) for host, port in listed]
    hosts = [(host, min(port + step, 65535)) for host, port in firsts for step in range(spread + 1)]
    return Network(**options, multicast="PING" in stack, initial_hosts=tuple(hosts))


def _timing(stack: dict[str, Any], transport: dict[str, Any], checker: Checker) -> Timing:
    detection, discovery = stack.get("FD_ALL", {}), stack.get("PING", {}) | stack.get("TCPPING", {})
    timeout_s = detection.get("timeout", Timing().failure_timeout_s)
    timing = Timing(
        failure_timeout_s=timeout_s,
        heartbeat_s=detection.get("interval", min(Timing().heartbeat_s, timeout_s / 5)),
        **_present(
            verify_s=stack.get("VERIFY_SUSPECT", {}).get("timeout"),
            discovery_s=discovery.get("timeout"),
            operation_timeout_s=transport.get("remoteTimeout", max(30.0, 3 * timeout_s)),
        ),
    )
    if timeout_s < max(2 * timing.heartbeat_s, 0.5):
        problem = "must be at least 500ms, and at least twice the interval"
        raise checker.error("infinispan.jgroups.FD_ALL.timeout", problem)
    return timing
