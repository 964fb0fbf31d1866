"""Totals for anyone on the service's host: `/` as JSON, `/metrics` for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stager.jobs.reports import totals
from stager.jobs.service import Service

_COUNTERS = {
    "bytes_requested": ("requested_bytes", "Size of the inputs that were staged."),
    "bytes_fetched": ("fetched_bytes", "Bytes read from sources."),
    "bytes_delivered": ("delivered_bytes", "Bytes of outputs delivered."),
    "evictions": ("evictions", "Entries and leftovers evicted for room."),
}
_TIER_GAUGES = {
    "capacity_bytes": "The tier's capacity.",
    "used_bytes": "Entries, reservations and kept directories.",
    "pinned_bytes": "What cannot be evicted.",
}


class _Totals(Collector):
    def __init__(self, service: Service) -> None:
        self._site = service.site

    def collect(self) -> Iterator[Metric]:
        figures = totals(self._site)
        requests = CounterMetricFamily("stager_requests", "Inputs staged, by how they were found.", labels=["found"])
        for found, count in figures["requests"].items():
            requests.add_metric([found], count)
        yield requests
        for key, (name, text) in _COUNTERS.items():
            yield CounterMetricFamily(f"stager_{name}", text, figures[key])
        yield GaugeMetricFamily("stager_workers", "Workers that are alive.", figures["workers"])
        for key, text in _TIER_GAUGES.items():
            gauge = GaugeMetricFamily(f"stager_tier_{key}", text, labels=["tier"])
            for tier, values in figures["tiers"].items():
                gauge.add_metric([tier], values[key])
            yield gauge


def routes(service: Service) -> list[Route]:
    registry = CollectorRegistry()
    registry.register(_Totals(service))

    async def summary(_: Request) -> Response:
        return JSONResponse(totals(service.site))

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return [Route("/", summary), Route("/metrics", metrics)]
