"""Turns `bind_addr`, in any of its forms, into an address of this host."""

import ipaddress
import re
import socket
from collections.abc import Callable

from msgspec.structs import replace

from ...transport.errors import ConfigError, NoAddressError
from ...transport.network.sockets import Network

_SITE_LOCAL = [ipaddress.ip_network(n) for n in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]
_TUNNEL = re.compile(r"tun|tap|utun|wg|tailscale|zt")
_BRIDGE = re.compile(r"docker|br-|veth|virbr|cni|flannel|vmnet|vbox|lxc|lxd|podman")


def _is_site_local(address: ipaddress.IPv4Address) -> bool:
    return any(address in network for network in _SITE_LOCAL)


# As JGroups means them.
_SCOPES: dict[str, Callable[[ipaddress.IPv4Address], bool]] = {
    **dict.fromkeys(("auto", "0.0.0.0", "non_loopback"), lambda address: not address.is_loopback),
    "loopback": lambda address: address.is_loopback,
    "link_local": lambda address: address.is_link_local,
    "site_local": _is_site_local,
    "global": lambda a: not (a.is_loopback or a.is_link_local or _is_site_local(a)),
}
_MATCHED: dict[str, Callable[[str, str], str]] = {
    "match-interface": lambda name, _: name,
    "match-address": lambda _, address: address,
    "match-host": lambda _, address: socket.getfqdn(address),
}


def resolve(network: Network) -> tuple[Network, str]:
    """The network with addresses for names, and a line for the log if there was a choice."""
    if network.external_addr is not None:
        try:
            network = replace(network, external_addr=socket.gethostbyname(network.external_addr))
        except (OSError, UnicodeError) as error:
            raise NoAddressError(
                f"external_addr {network.external_addr} is unknown: {error}"
            ) from None
    wanted = network.bind_addr
    if re.fullmatch(r"127(\.(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)){3}", wanted):
        return network, ""
    addresses = _addresses()
    fitting = _matching(wanted, addresses)
    everything = ", ".join(f"{name} ({address})" for name, address in addresses)
    if not fitting:
        raise NoAddressError(f"bind_addr {wanted} matches no interface of this host: {everything}")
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
    """The first of several forms, between commas, that fits any."""
    forms = (form.strip() for form in re.split(r",(?![^{]*\})", wanted))
    return next(filter(None, (_fitting(form, addresses) for form in forms)), [])


def _fitting(form: str, addresses: list[tuple[str, str]]) -> list[tuple[str, str]]:
    kind, _, pattern = form.partition(":")
    if is_of_scope := _SCOPES.get(form.lower()):
        return [pair for pair in addresses if is_of_scope(ipaddress.IPv4Address(pair[1]))]
    if (kind := kind.lower().replace("_", "-")).startswith("match-") and ":" in form:
        if (text_of := _MATCHED.get(kind)) is None or not pattern:
            forms = ", ".join(f"{each}:REGEX" for each in _MATCHED)
            raise ConfigError(f"bind_addr {form} is none of: {forms}")
        try:
            return [pair for pair in addresses if re.fullmatch(pattern, text_of(*pair))]
        except re.error as error:
            raise ConfigError(f"bind_addr {form} is no regular expression: {error}") from None
    if named := [pair for pair in addresses if pair[0] == form]:
        return named
    try:
        subnet = ipaddress.ip_network(form, strict=False)
    except ValueError:
        try:
            subnet = ipaddress.ip_network(socket.gethostbyname(form))
        except (OSError, UnicodeError):
            return []
    return [pair for pair in addresses if ipaddress.ip_address(pair[1]) in subnet]
