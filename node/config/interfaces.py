"""Turns `bind_addr`, in any of its forms, into an address of this host."""

import ipaddress
import re
import socket

from msgspec.structs import replace

from ...transport.errors import ConfigError
from ...transport.network.sockets import Network

_AUTOMATIC = {"auto", "0.0.0.0", "non_loopback"}
_SITE_LOCAL = [ipaddress.ip_network(n) for n in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]
_TUNNEL = re.compile(r"tun|tap|utun|wg|tailscale|zt")
_BRIDGE = re.compile(r"docker|br-|veth|virbr|cni|flannel|vmnet|vbox|lxc|lxd|podman")


def resolve(network: Network) -> tuple[Network, str]:
    """The network with addresses for names, and a line for the log if there was a choice."""
    if network.external_addr is not None:
        try:
            network = replace(network, external_addr=socket.gethostbyname(network.external_addr))
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"external_addr {network.external_addr} is unknown: {error}"
            ) from None
    wanted = network.bind_addr
    if re.fullmatch(r"127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}", wanted):
        return network, ""
    addresses = _addresses()
    fitting = _matching(wanted, addresses)
    everything = ", ".join(f"{name} ({address})" for name, address in addresses)
    if not fitting:
        raise ConfigError(f"bind_addr {wanted} matches no interface of this host: {everything}")
    name, address = fitting[0]
    choice = f"bind_addr {wanted}: using {name} ({address}); this host has {everything}"
    return replace(network, bind_addr=address), choice


def _addresses() -> list[tuple[str, str]]:
    """Real interfaces first, then tunnels, and of those the ones with private addresses."""
    import psutil

    states = psutil.net_if_stats()
    found = [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
        and "up" in getattr(states.get(name), "flags", "up").split(",")
    ]

    def rank(pair: tuple[str, str]) -> tuple[bool, ...]:
        address = ipaddress.ip_address(pair[1])
        virtual = bool(_BRIDGE.match(pair[0])), bool(_TUNNEL.match(pair[0]))
        return address.is_loopback, *virtual, address.is_link_local, not address.is_private

    return sorted(found, key=rank)


def _matching(wanted: str, addresses: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if wanted.lower() in _AUTOMATIC:
        return [pair for pair in addresses if not ipaddress.ip_address(pair[1]).is_loopback]
    if wanted.lower() == "site_local":
        return [p for p in addresses if any(ipaddress.ip_address(p[1]) in n for n in _SITE_LOCAL)]
    wanted = "127.0.0.0/8" if wanted.lower() == "loopback" else wanted
    if named := [pair for pair in addresses if pair[0] == wanted.removeprefix("match-interface:")]:
        return named
    try:
        subnet = ipaddress.ip_network(wanted, strict=False)
    except ValueError:
        try:
            subnet = ipaddress.ip_network(socket.gethostbyname(wanted))
        except (OSError, UnicodeError):
            return []
    return [pair for pair in addresses if ipaddress.ip_address(pair[1]) in subnet]
