"""Large clusters: the time to form one view, and the traffic when nothing happens."""

import time

import psutil

from gridnode.membership.timing import Timing
from simulator.world import World

from .grid import cluster
from .report import check, figure, heading

_REAL_NODES, _SIMULATED_NODES = 32, 256
_IDLE_S = 20
_DATAGRAM_OVERHEAD_BYTES = 55 + 28  # the header and tag; UDP and IP


def size(options):
    heading("Nodes that start together")
    began = time.perf_counter()
    with cluster(_REAL_NODES) as (manager, nodes):
        figure(
            f"{_REAL_NODES} processes: seconds to one safe view",
            f"{time.perf_counter() - began:.1f}",
        )
        time.sleep(5)
        processes = [psutil.Process(node.pid) for node in nodes.values()]

        def readings():
            used_s = sum(sum(process.cpu_times()[:2]) for process in processes)
            return psutil.net_io_counters(pernic=True)["lo"].bytes_sent, used_s

        before = readings()
        time.sleep(_IDLE_S)
        sent, used_s = (
            (b - a) / _IDLE_S / _REAL_NODES for a, b in zip(before, readings(), strict=True)
        )
        figure("idle: bytes sent by each a second, % of a core", f"{sent:.0f}, {100 * used_s:.1f}")
        check(len(manager.members) == _REAL_NODES, "the view")

    world = World(segments=256, timing=Timing())
    world.wake_delay_s = 0.02
    for _ in range(_SIMULATED_NODES):
        world.start()
    world.settle()
    figure(
        f"{_SIMULATED_NODES} in the simulator: simulated seconds to one view", f"{world.time:.1f}"
    )
    world.run(1)
    for node in world.running():
        node.bytes_sent = node.messages_sent = 0
    world.run(5)
    sent = sum(n.bytes_sent + n.messages_sent * _DATAGRAM_OVERHEAD_BYTES for n in world.running())
    figure("idle: bytes sent by each a second", f"{sent / 5 / _SIMULATED_NODES:.0f}")
    check(world.is_settled(), "the simulated view")
