"""Joins the small changes of one turn of the loop into one message for each backup."""

import asyncio

from ...transport.network.mesh import Mesh
from ..replication.messages import Replicate

_SMALL_BYTES, _MAX_CHANGES = 4 << 10, 64


class Coalescer:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._loop = mesh, asyncio.get_running_loop()
        self._held: dict[int, Replicate] = {}  # by node

    def send(self, node: int, message: Replicate) -> None:
        changes, held = message.changes, self._held.get(node)
        is_small = len(changes) == 1 and changes[0].size <= _SMALL_BYTES
        is_alike = held is not None and (held.cluster, held.number) == (
            message.cluster,
            message.number,
        )
        if held is not None and is_small and is_alike and len(held.changes) < _MAX_CHANGES:
            held.changes += changes
            held.sent_at = message.sent_at
            return
        self._flush(node)
        if is_small:
            self._held[node] = message
            self._loop.call_soon(self._flush, node)
        else:
            self._mesh.send(node, message, is_urgent=False)

    def _flush(self, node: int) -> None:
        if (held := self._held.pop(node, None)) is not None:
            self._mesh.send(node, held, is_urgent=False)
