"""Requests from a Prometheus histogram or summary, and guest memory from node_exporter."""

import math
from collections import defaultdict
from collections.abc import Mapping

import anyio

from engine.probes.endpoint import Endpoint
from engine.probes.exposition import Labels, MetricReader, declared_timings
from engine.probes.reading import (
    GuestMemory,
    ProbeError,
    Reading,
    Requests,
    Source,
    Timings,
    is_failure,
)
from engine.probes.settings import ProbeSettings
from engine.settings import suggestion

_STATUS_LABELS = ("code", "status", "status_code", "http_status", "http_response_status_code")
_PAGE_MIB = 4096 / 2**20

# One set of labels' counters: "count", "sum", and each bucket under its upper bound.
Counters = dict[str | float, float]


class PrometheusRequests(Source):
    def __init__(self, endpoint: Endpoint, settings: ProbeSettings) -> None:
        self._endpoint = endpoint
        self._settings = settings
        parts = "count|sum|bucket" if settings.percentile else "count|sum"
        self._reader = MetricReader(f"{settings.metric}_(?:{parts})")
        self._before: dict[Labels, Counters] | None = None

    async def read(self) -> Reading:
        page = await self._endpoint.fetch()
        now = await anyio.to_thread.run_sync(self._parse, page, abandon_on_cancel=True)
        before, self._before = self._before, now
        return Reading(None if before is None else _growth(before, now, self._settings))

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _parse(self, page: str) -> dict[Labels, Counters]:
        metric, wanted = self._settings.metric or "", self._settings.labels.items()
        values = self._reader.values(page)
        # A metric with labels is declared, but has no series, until its first request.
        if not values and metric not in (declared := declared_timings(page)):
            hint = suggestion(metric, declared[:20]) if declared else "it has none"
            raise ProbeError(f"the endpoint has no histogram or summary {metric}; {hint}")
        by_labels: dict[Labels, Counters] = defaultdict(dict)
        for series, value in values.items():
            if all(pair in series.labels for pair in wanted):
                part = series.name.rpartition("_")[2]
                by_labels[series.labels][part if series.bound is None else series.bound] = value
        if values and not by_labels:
            raise ProbeError(f"no series of {metric} has the given labels")
        for counters in by_labels.values():
            if "count" not in counters or "sum" not in counters:
                raise ProbeError(f"{metric} lacks its _count or its _sum")
            if self._settings.percentile and math.inf not in counters:
                raise ProbeError(f"{metric} has no buckets, so remove `percentile`")
        return dict(by_labels)


class NodeExporterMemory(Source):
    counts_requests = False

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._available = MetricReader("node_memory_MemAvailable_bytes")
        self._swapped = MetricReader("node_vmstat_pswpin")

    async def read(self) -> Reading:
        page = await self._endpoint.fetch()
        available = list(self._available.values(page).values())
        swapped = list(self._swapped.values(page).values())
        if len(available) != 1:
            raise ProbeError("memory_url must show node_memory_MemAvailable_bytes, once")
        swap_in_mib = swapped[0] * _PAGE_MIB if swapped else None
        return Reading(memory=GuestMemory(available[0] / 2**20, swap_in_mib))

    async def aclose(self) -> None:
        await self._endpoint.aclose()


def _growth(
    before: Mapping[Labels, Counters], now: Mapping[Labels, Counters], settings: ProbeSettings
) -> Requests | None:
    """None across a restart, which shows as a counter that fell."""
    unit_ms = settings.metric_unit_ms
    assert unit_ms is not None
    status_labels = (settings.status_label,) if settings.status_label else _STATUS_LABELS
    requests = Requests()
    for labels, counters in now.items():
        old = before.get(labels, {})
        if counters == old:
            continue
        grown = {key: value - old.get(key, 0.0) for key, value in counters.items()}
        if min(grown.values()) < 0:
            return None
        timings = Timings(grown["count"], grown["sum"] * unit_ms)
        from_ms = below = 0.0
        for bound in sorted(key for key in grown if isinstance(key, float)):
            timings.buckets[from_ms, bound * unit_ms] = max(grown[bound] - below, 0.0)
            from_ms, below = bound * unit_ms, grown[bound]
        failed = any(key in status_labels and is_failure(value) for key, value in labels)
        (requests.failed if failed else requests.served).add(timings)
    return requests
