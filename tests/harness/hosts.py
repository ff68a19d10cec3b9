"""Hosts in network namespaces on a bridge. They have no route to anywhere else."""

import contextlib
import ctypes
import os
import shutil
import subprocess

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def missing_requirement():
    if not (shutil.which("ip") and shutil.which("nft")):
        return "needs iproute2 and nftables"
    try:
        Namespace("probe").close()
    except (OSError, AttributeError):
        return "needs root on Linux, to make network namespaces"
    return None


def _checked(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _coming_back():
    with open("/proc/thread-self/ns/net") as home:
        try:
            yield
        finally:
            _checked(_libc.setns(home.fileno(), _CLONE_NEWNET))


class Namespace:
    """Nameless: it lasts only as long as this process, or a node in it."""

    def __init__(self, name):
        self.name = name
        with _coming_back():
            _checked(_libc.unshare(_CLONE_NEWNET))
            self._descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @contextlib.contextmanager
    def entered(self):
        """For this thread, and the sockets and processes that it makes."""
        with _coming_back():
            _checked(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def ip(self, *commands):
        self._feed(["ip", "-batch", "-"], "\n".join(commands))

    def _feed(self, command, text):
        with self.entered():
            subprocess.run(command, input=text + "\n", text=True, check=True)

    def close(self):
        os.close(self._descriptor)


class Host(Namespace):
    def __init__(self, name, address):
        super().__init__(name)
        self.address = address
        self.deaf_to = set()
        self.loss_percent = 0
        self.hears_multicast = True

    def apply_rules(self):
        rules = [f"ip saddr {other.address} drop" for other in self.deaf_to]
        if self.loss_percent:
            rules.append(
                f"ip saddr != {self.address} numgen random mod 100 < {self.loss_percent} drop"
            )
        if not self.hears_multicast:
            rules.append("ip daddr 224.0.0.0/4 drop")
        chain = "\n".join(["type filter hook input priority 0;", *rules])
        self._feed(
            ["nft", "-f", "-"], f"flush ruleset\ntable ip faults {{\nchain i {{\n{chain}\n}}\n}}"
        )

    def forward(self, outside, inside):
        address, port = outside.split(":")
        rule = f"ip daddr {address} tcp dport {port} dnat to {inside}"
        chain = f"type nat hook prerouting priority -100;\n{rule}"
        self._feed(["nft", "-f", "-"], f"table ip door {{\nchain p {{\n{chain}\n}}\n}}")


class Lan:
    def __init__(self):
        self.hosts = []
        self._switch = Namespace("switch")
        self._switch.ip("link add br0 type bridge mcast_snooping 0", "link set br0 up")

    def add(self, count):
        for _ in range(count):
            number = len(self.hosts) + 1
            host = Host(f"host{number}", f"10.77.0.{number}")
            self.plug_in(host)
            self.hosts.append(host)
        return self.hosts[-count:]

    def plug_in(self, host):
        self._switch.ip(
            f"link add to-{host.name} type veth peer name eth0 netns {host.path}",
            f"link set to-{host.name} master br0 up",
        )
        host.ip("link set lo up", f"addr add {host.address}/24 dev eth0", "link set eth0 up")

    def cut(self, some, others=None, both_ways=True):
        """`others`, by default all the rest, no longer hear `some`."""
        others = others or [host for host in self.hosts if host not in some]
        for host in others:
            host.deaf_to.update(some)
        for host in some if both_ways else ():
            host.deaf_to.update(others)
        self._apply()

    def heal(self, *hosts):
        for host in self.hosts:
            host.deaf_to = set() if not hosts or host in hosts else host.deaf_to - set(hosts)
        self._apply()

    def lose(self, percent):
        for host in self.hosts:
            host.loss_percent = percent
        self._apply()

    def _apply(self):
        for host in self.hosts:
            host.apply_rules()

    def close(self):
        for namespace in [*self.hosts, self._switch]:
            namespace.close()
