"""This node's figures, for Prometheus."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ..daemon.clients import LATENCY_BOUNDS_S
from ..daemon.view_log import caches_here

if TYPE_CHECKING:
    from ..daemon.node import Node

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_CACHE_COUNTERS = {
    "hits": "Reads that found an entry, at its primary",
    "misses": "Reads that found none",
    "stores": "Entries written",
    "removes": "Entries removed",
}


def _family(kind: Any, name: str, text: str, label: str, values: Mapping[str, float]) -> Any:
    family = kind(f"gridnode_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _latencies(node: Node) -> HistogramMetricFamily:
    text = "From a client's request at this node to its answer"
    family = HistogramMetricFamily("gridnode_operation_seconds", text, labels=["kind"])
    for kind, latency in node.clients.latencies.items():
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        buckets = list(zip(bounds, itertools.accumulate(latency.counts), strict=True))
        family.add_metric([kind], buckets, latency.total_s)
    return family


async def collect(node: Node) -> list[Any]:
    view, store, log = node.membership.joined, node.core.store, node.jobs.log
    caches = caches_here(node, view) if view else {}
    gauges = {
        "has_quorum": ("Whether it is in touch with a majority", node.membership.quorate),
        "view_id": ("The number of its view", view.shape if view else 0),
        "members": ("The members of its view", len(view.members) if view else 0),
        "segments_moving": ("In the whole cluster", len(view.moving) if view else 0),
        "segments_unavailable": ("In the whole cluster", view.primaries.count(0) if view else 0),
        "memory_limit_bytes": ("For its entries", store.limit_bytes),
        "workers": ("Its worker processes", len(node.jobs.pool.workers)),
        "jobs_running": ("The jobs that it is master of", node.jobs.running),
    }
    counters = {
        "view_changes": ("The views that it has seen", node.view_changes),
        "segments_received": ("By transfer", store.segments_received),
        "transfer_bytes": ("Of the segments that it received", store.bytes_received),
    }
    by_cache = {
        "entries": ("Those that it is primary for", {name: c[0] for name, c in caches.items()}),
        "bytes": ("Of all the copies that it holds", {name: c[1] for name, c in caches.items()}),
        "lost_segments": (
            "In the whole cluster",
            {n: len(view.caches[n].lost) for n in caches if view},
        ),
    }
    return [
        *(GaugeMetricFamily(f"gridnode_{name}", *rest) for name, rest in gauges.items()),
        *(CounterMetricFamily(f"gridnode_{name}", *rest) for name, rest in counters.items()),
        *(
            _family(GaugeMetricFamily, f"cache_{n}", text, "cache", v)
            for n, (text, v) in by_cache.items()
        ),
        *(
            _family(
                CounterMetricFamily,
                f"cache_{n}",
                text,
                "cache",
                {c: store.usage[c][n] for c in caches},
            )
            for n, text in _CACHE_COUNTERS.items()
        ),
        _family(
            CounterMetricFamily, "jobs", "That it was master of", "outcome", dict(log.outcomes)
        ),
        _latencies(node),
    ]


def render(families: Iterable[Any]) -> bytes:
    registry: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(registry)
