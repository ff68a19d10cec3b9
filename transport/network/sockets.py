"""The settings of a node's sockets, and the making of them."""

import ipaddress
import os
import socket
import sys

import msgspec

from ..errors import ConfigError
from ..wire.hello import Address

_IP_MULTICAST_ALL = 49  # Linux only; the socket module has no name for it

_TCP_NOTSENT_LOWAT = 25  # on Linux; conda's builds of Python lack the name
_UNSENT_BYTES = 256 << 10


class Network(msgspec.Struct, kw_only=True):
    bind_addr: str = "127.0.0.1"
    bind_port: int = 0
    port_range: int = 0
    external_addr: str | None = None
    external_port: int | None = None
    multicast: bool = True
    mcast_addr: str = "228.11.11.11"
    mcast_port: int = 45688
    ip_ttl: int | None = None
    tos: int | None = None
    mcast_recv_buf_size: int = 2 << 20
    mcast_send_buf_size: int | None = None
    ucast_recv_buf_size: int | None = None
    ucast_send_buf_size: int | None = None
    initial_hosts: tuple[Address, ...] = ()

    @property
    def group(self) -> Address:
        return self.mcast_addr, self.mcast_port

    @property
    def host_only(self) -> bool:
        return ipaddress.ip_address(self.bind_addr).is_loopback


def _set(sock: socket.socket, level: int, option: int, value: int | None) -> None:
    if value is not None:
        sock.setsockopt(level, option, value)


def multicast_pair(network: Network) -> tuple[socket.socket, socket.socket]:
    """A socket that hears the group on the chosen interface alone, and one that sends there."""
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    interface = socket.inet_aton(network.bind_addr)
    ttl = network.ip_ttl if network.ip_ttl is not None else 0 if network.host_only else 1
    try:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        _set(receiver, socket.SOL_SOCKET, socket.SO_RCVBUF, network.mcast_recv_buf_size)
        if sys.platform == "linux":  # else it hears every interface that any process joined on
            receiver.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)
        receiver.bind(network.group)
        membership = socket.inet_aton(network.mcast_addr) + interface
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        sender.bind((network.bind_addr, 0))
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, interface)
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, ttl)
        _set(sender, socket.IPPROTO_IP, socket.IP_TOS, network.tos)
        _set(sender, socket.SOL_SOCKET, socket.SO_SNDBUF, network.mcast_send_buf_size)
    except OSError as error:
        receiver.close()
        sender.close()
        raise ConfigError(
            f"cannot use the multicast group {network.mcast_addr}:{network.mcast_port} on "
            f"{network.bind_addr}: {error.strerror}; without multicast, list the hosts in TCPPING"
        ) from error
    return receiver, sender


def listener(network: Network) -> socket.socket:
    port = network.bind_port
    while True:
        try:
            return socket.create_server((network.bind_addr, port), backlog=512)
        except OSError as error:
            if port >= min(network.bind_port + network.port_range, 65535):
                reason = os.strerror(error.errno or 0)
                raise ConfigError(
                    f"cannot listen on {network.bind_addr}:{port}: {reason}"
                ) from error
        port += 1


def tune_stream(sock: socket.socket, network: Network, silence_s: float | None) -> None:
    """With `silence_s`, the kernel ends a connection whose other host has gone quiet."""
    if sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _set(sock, socket.IPPROTO_IP, socket.IP_TOS, network.tos)
    _set(sock, socket.SOL_SOCKET, socket.SO_RCVBUF, network.ucast_recv_buf_size)
    _set(sock, socket.SOL_SOCKET, socket.SO_SNDBUF, network.ucast_send_buf_size)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
        # No vote can pass what the kernel has been given to send.
        sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        if silence_s is not None:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(silence_s * 1000))
