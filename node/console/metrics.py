"""This node's figures, for Prometheus."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from .monitored import LATENCY_BOUNDS_S, Figures, Latency, Monitored

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_CACHE_COUNTERS = {
    "hits": "Reads that found an entry, at its primary",
    "misses": "Reads that found none",
    "stores": "Entries written",
    "removes": "Entries removed",
    "evictions": "Entries evicted",
}


def _family(kind: Any, name: str, text: str, label: str, values: Mapping[str, float]) -> Any:
    family = kind(f"gridnode_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _latencies(latencies: Mapping[str, Latency]) -> HistogramMetricFamily:
    text = "From a client's request at this node to its answer"
    family = HistogramMetricFamily("gridnode_operation_seconds", text, labels=["kind"])
    for kind, latency in latencies.items():
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        buckets = list(zip(bounds, itertools.accumulate(latency.counts), strict=True))
        family.add_metric([kind], buckets, latency.total_s)
    return family


def _of_node(figures: Figures) -> Iterator[Any]:
    view = figures.view
    gauges = {
        "has_quorum": ("Whether it is in touch with a majority", figures.has_quorum),
        "view_id": ("The number of its view", view.shown_number if view else 0),
        "members": ("The members of its view", len(view.members) if view else 0),
        "segments_moving": ("In the whole cluster", len(view.moving) if view else 0),
        "segments_unavailable": ("In the whole cluster", view.primaries.count(0) if view else 0),
        "memory_limit_bytes": ("For its entries", figures.memory_limit_bytes),
        "workers": ("Its worker processes", figures.workers),
        "jobs_running": ("The jobs that it is master of", figures.jobs_running),
    }
    counters = {
        "view_changes": ("The views that it has seen", figures.view_changes),
        "segments_received": ("By transfer", figures.snapshots_received),
        "transfer_bytes": ("Of the segments that it received", figures.bytes_received),
    }
    for kind, table in ((GaugeMetricFamily, gauges), (CounterMetricFamily, counters)):
        for name, (text, value) in table.items():
            yield kind(f"gridnode_{name}", text, value)


def _by_cache(figures: Figures) -> Iterator[Any]:
    held, caches = figures.holdings, figures.view.caches if figures.view else {}
    gauges = {
        "entries": ("Those that it is primary for", lambda cache: held[cache].entries),
        "bytes": ("Of all the copies that it holds", lambda cache: held[cache].stored_bytes),
        "lost_segments": ("In the whole cluster", lambda cache: len(caches[cache].lost)),
    }
    for name, (text, value_of) in gauges.items():
        values = {cache: value_of(cache) for cache in held}
        yield _family(GaugeMetricFamily, f"cache_{name}", text, "cache", values)
    for name, text in _CACHE_COUNTERS.items():
        values = {cache: getattr(figures.counters[cache], name) for cache in held}
        yield _family(CounterMetricFamily, f"cache_{name}", text, "cache", values)


async def collect(node: Monitored) -> list[Any]:
    figures = await node.figures()
    outcomes = figures.job_outcomes
    jobs = _family(CounterMetricFamily, "jobs", "That it was master of", "outcome", outcomes)
    return [*_of_node(figures), *_by_cache(figures), jobs, _latencies(figures.latencies)]


def render(families: Iterable[Any]) -> bytes:
    registry: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(registry)
