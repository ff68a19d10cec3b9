"""Which settings there are, and the checking of a document against them."""

import difflib
import re
from dataclasses import dataclass, field
from typing import Any

from ...transport.errors import ConfigError
from . import values
from .values import duration, flag, name, size, text, whole

NO_EFFECT: Any = object()
ANY_NAME = "*"

_PORT = whole(0, 65535)
_BUFFER = size("1K", "1GB")
_ADDRESSING = {
    "bind_addr": text,
    "bind_port": _PORT,
    "port_range": whole(0, 100),
    "external_addr": text,
    "external_port": whole(1, 65535),
}
_CACHE = {
    "mode": values.synchronous,
    "segments": whole(1, 16384),
    "memory": {"maxCount": whole(1, 10**12), "maxSize": size("1K"), "whenFull": values.when_full},
    "statistics": NO_EFFECT,
}


def _without_effect(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, NO_EFFECT)


SCHEMA: dict[str, Any] = {
    "infinispan": {
        "cacheContainer": {
            "name": text,
            "defaultCache": name,
            "zeroCapacityNode": flag,
            "memory": {"maxSize": size("1K")},
            "persistence": {"enabled": flag, "path": text},
            "transport": {
                "cluster": name,
                "nodeName": name,
                "keyFile": text,
                "initialClusterSize": whole(1, 1024),
                "initialClusterTimeout": duration,
                "remoteTimeout": duration,
                "handoverTimeout": duration,
                **_without_effect("stack"),
            },
            "caches": {
                ANY_NAME: {
                    "distributedCache": {
                        **_CACHE,
                        "owners": whole(1, 255),
                        "capacityFactor": values.factor,
                    },
                    "replicatedCache": _CACHE,
                }
            },
            **_without_effect("statistics", "metrics"),
        },
        "mapReduce": {
            "workers": whole(1, 1024),
            "workerMemory": size("1MB"),
            "spillFolder": text,
            "sideFileCache": size("0"),
        },
        "console": {
            "enabled": flag,
            "bind_addr": text,
            "port": _PORT,
            "port_range": whole(0, 100),
            "token": values.token,
            "hosts": lambda value: tuple(host for host, _ in values.hosts(value)),
        },
        "logging": {"format": values.log_format},
        "jgroups": {
            "UDP": {
                **_ADDRESSING,
                "mcast_addr": values.multicast_group,
                "mcast_port": whole(1, 65535),
                "ip_ttl": whole(0, 255),
                "tos": whole(0, 255),
                "loopback": flag,
                "ucast_recv_buf_size": _BUFFER,
                "ucast_send_buf_size": _BUFFER,
                "mcast_recv_buf_size": _BUFFER,
                "mcast_send_buf_size": _BUFFER,
                **_without_effect("max_bundle_size", "max_bundle_timeout", "enable_bundling"),
                **_without_effect(
                    "bundler_type", "enable_diagnostics", "discard_incompatible_packets"
                ),
            },
            "TCP": _ADDRESSING,
            "PING": {"timeout": duration, **_without_effect("num_initial_members")},
            "TCPPING": {
                "initial_hosts": values.hosts,
                "port_range": whole(0, 100),
                "timeout": duration,
                **_without_effect("num_initial_members"),
            },
            "FD_SOCK": {},
            "FD_ALL": {"interval": duration, "timeout": duration},
            "VERIFY_SUSPECT": {"timeout": duration},
            "UNICAST2": _without_effect(
                "stable_interval", "xmit_interval", "conn_expiry_timeout", "max_bytes", "timeout"
            ),
            "pbcast.NAKACK2": _without_effect(
                "use_mcast_xmit", "xmit_interval", "discard_delivered_msgs", "max_msg_batch_size"
            ),
            "pbcast.GMS": {
                "print_local_addr": flag,
                **_without_effect("join_timeout", "view_bundling"),
            },
            **_without_effect("MERGE2", "MERGE3", "pbcast.STABLE", "UFC", "MFC", "FRAG2", "RSVP"),
        },
    }
}

_RENAMED = {"clustername": "cluster", "numowners": "owners", "numsegments": "segments"}
_JAVA_ONLY = re.compile(r"thread|jmx|executor|^timer|^xmittable")


def folded(key: str) -> str:
    return re.sub(r"[-_\s]", "", key).lower()


def _places(schema: dict[str, Any], path: str = "") -> list[tuple[str, str]]:
    """Every setting's name and full path."""
    places = []
    for key, rule in schema.items():
        places.append((key, f"{path}{key}".replace(ANY_NAME, "NAME")))
        if isinstance(rule, dict):
            places += _places(rule, f"{path}{key}.")
    return places


def _keys_within(node: Any) -> list[str]:
    if not isinstance(node, dict):
        return []
    return [*node, *(key for value in node.values() for key in _keys_within(value))]


@dataclass
class Checker:
    file: str
    without_effect: list[str] = field(default_factory=list)

    def error(self, path: str, problem: str) -> ConfigError:
        return ConfigError(f"{self.file}: {path or 'the file'}: {problem}")

    def check(self, node: Any, schema: dict[str, Any], path: str = "") -> dict[str, Any]:
        """The section with its keys spelled as in the schema and its values parsed."""
        if node in (None, "", "~", "null"):
            return {}
        if not isinstance(node, dict):
            raise self.error(path, f"expected `name: value` settings here, not {node!r:.60}")
        known, section = {folded(key): key for key in schema}, {}
        for typed, value in node.items():
            where = f"{path}.{typed}" if path else typed
            key = ANY_NAME if ANY_NAME in schema else known.get(folded(typed))
            if key is None and not _JAVA_ONLY.search(folded(typed)):
                raise self.error(where, self._advice(typed, value, known))
            if key is None or schema[key] is NO_EFFECT:
                self.without_effect.append(where)
                continue
            if value is None and not isinstance(schema[key], dict):
                continue  # YAML's null asks for the default
            stored = self._parse(typed, name, where) if key == ANY_NAME else key
            if stored in section:
                raise self.error(where, "is set twice")
            section[stored] = self._parse(value, schema[key], where)
        return section

    def _parse(self, value: Any, rule: Any, where: str) -> Any:
        if isinstance(rule, dict):
            return self.check(value, rule, where)
        try:
            return rule(value)
        except ValueError as error:
            raise self.error(where, f"expected {error}, not {value!r:.60}") from None

    def _advice(self, typed: str, value: Any, known: dict[str, str]) -> str:
        wanted = folded(typed)
        for old in _keys_within({typed: value}):
            if new := _RENAMED.get(folded(old)):
                place = next(path for key, path in _places(SCHEMA) if key == new)
                return f"{old} is Infinispan 5's name; it is now `{new}`, at {place}"
        if elsewhere := [path for key, path in _places(SCHEMA) if folded(key) == wanted]:
            return f"does not belong here; it goes at {' or '.join(elsewhere[:2])}"
        for nearest in difflib.get_close_matches(wanted, known, n=1, cutoff=0):
            valid = ", ".join(known.values())
            return f"no such setting; the nearest is `{known[nearest]}` (valid here: {valid})"
        return "no such setting; this section takes none"
