"""How a client finds nodes without joining them."""

import contextlib
import time
from collections.abc import Iterator

from ..wire.datagram import MAX_DATAGRAM_BYTES, Datagram, Role, Sealer
from .secret import Secret
from .sockets import Network, multicast_pair

_ASK_INTERVAL_S = 0.1


def overhear(network: Network, cluster: str, secret: Secret, seconds: float) -> Iterator[Datagram]:
    """Ask the group, and yield all that is said there: by any cluster, and authentic or not."""
    sealer = Sealer(secret.datagram_key, cluster, 0, ("0.0.0.0", 0))
    receiver, sender = multicast_pair(network)
    with receiver, sender:
        deadline, ask_at = time.monotonic() + seconds, 0.0
        while (now := time.monotonic()) < deadline:
            if now >= ask_at:
                ask_at = now + _ASK_INTERVAL_S
                with contextlib.suppress(OSError):  # nodes' own heartbeats will do
                    sender.sendto(sealer.seal(Role.CLIENT, b""), network.group)
            receiver.settimeout(ask_at - now)
            try:
                datagram = sealer.open(receiver.recv(MAX_DATAGRAM_BYTES + 1), any_cluster=True)
            except TimeoutError:
                continue
            if datagram is not None:
                yield datagram
