"""`gridnode doctor`: why don't my nodes see each other?"""

from argparse import Namespace

from ...transport.errors import GridError, RefusedError
from ...transport.network.discovery import overhear
from ...transport.network.secret import default_key_file
from ...transport.network.sockets import Network
from ...transport.wire.blocking import greet
from ...transport.wire.datagram import Datagram, Role
from ...transport.wire.hello import VERSION, Address, Hello, show_address
from ..codec import CODEC
from ..config.interfaces import resolve
from ..config.model import Config
from ..config.resources import usable_resources
from .common import config_of

_LISTEN_S = 1.5
_DIAL_S = 2.0
_MAX_NODES = 300
_USE_TCPPING = "or do without multicast by listing the hosts in jgroups.TCPPING.initial_hosts"


class Examination:
    def __init__(self, config: Config) -> None:
        self.problems = self.members = 0
        self._config, self._secret = config, config.secret()
        self._key_file = config.key_file or default_key_file()

    def note(self, text: str) -> None:
        print(f"ok       {text}")

    def problem(self, text: str, fix: str) -> None:
        self.problems += 1
        print(f"PROBLEM  {text}\n    fix: {fix}")

    def run(self) -> None:
        config = self._config
        self.note(f"cluster {config.cluster!r}, {VERSION}, key in {self._key_file}")
        cores, memory_bytes = usable_resources()
        self.note(f"usable here: {cores} of the cores, and {memory_bytes >> 20} MiB of memory")
        network, choice = resolve(config.network)
        self.note(choice or f"bind_addr {network.bind_addr}")
        if network.host_only:
            self.note("that is loopback: for nodes on other hosts, set bind_addr to auto on all")
        heard = self._listen(network) if network.multicast else {}
        for address, datagram in sorted(heard.items())[:_MAX_NODES]:
            self._examine(address, datagram)
        for address in network.initial_hosts:
            if address not in heard:
                self._visit(address)
        if not self.members and not self.problems:
            self.problem(
                "no node of this cluster is found",
                "start one; if one runs, give both the same mcast_addr, mcast_port and a bind_addr "
                f"on one network, and let that UDP port through firewalls; {_USE_TCPPING}"
                if network.multicast
                else "start a node at one of TCPPING's initial_hosts",
            )

    def _listen(self, network: Network) -> dict[Address, Datagram]:
        group, heard, comes_back = show_address(network.group), {}, False
        for datagram in overhear(network, self._config.cluster, self._secret, _LISTEN_S):
            if datagram.role == Role.CLIENT:
                comes_back = True
            else:
                heard[datagram.address] = datagram
        if comes_back:
            self.note(f"multicast to {group} comes back")
        else:
            fix = f"let UDP to {group} through this host's firewall, {_USE_TCPPING}"
            self.problem(f"multicast to {group} does not come back", fix)
        return heard

    def _another_key(self, who: str) -> None:
        fix = f"copy one host's key file to the others (here it is {self._key_file}), and restart"
        self.problem(f"{who} has another key", fix)

    def _examine(self, address: Address, datagram: Datagram) -> None:
        who = f"the node at {show_address(address)}"
        if datagram.authentic:
            self._visit(address)
        elif datagram.is_of_this_cluster:  # hearsay, so its address is not dialled
            self._another_key(who)
        else:
            fix = "if it should belong here, give it this cluster's name and key"
            self.problem(f"{who} has another cluster name and another key", fix)

    def _visit(self, address: Address) -> None:
        who = f"the node at {show_address(address)}"
        try:
            link, hello = greet(
                address, self._config.cluster, self._secret.client_tls, CODEC, _DIAL_S
            )
        except RefusedError:
            self._another_key(who)
        except GridError as error:
            self.problem(str(error), "start it, or set its bind_port and open that TCP port")
        else:
            link.close()
            self._judge(f"node {hello.name} at {show_address(address)}", hello)

    def _judge(self, who: str, hello: Hello) -> None:
        if hello.cluster != self._config.cluster:
            fix = "if it should belong here, give both the same transport.cluster"
            self.problem(f"{who} has another cluster name: {hello.cluster!r}", fix)
        elif hello.version != VERSION:
            fix = "install the same gridnode everywhere"
            if hello.version.protocol == VERSION.protocol:
                python = hello.version.python
                fix = f"caches work as it is; for jobs, or a node on this host, use Python {python}"
            self.problem(f"{who} runs {hello.version}, but this is {VERSION}", fix)
        elif hello.has_quorum:
            self.members += 1
            self.note(f"{who} is a member, linked to {len(hello.peers)} others")
        else:
            self.members += 1
            fix = f"gridnode status --node {show_address(hello.address)} says what it waits for"
            self.problem(f"{who} is in no working cluster", fix)


def doctor(options: Namespace) -> int:
    examination = Examination(config_of(options))
    examination.run()
    return min(examination.problems, 1)
