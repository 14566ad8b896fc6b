"""Metrics and traces, set up by the standard OTEL_* variables.

Until something wants them, only OpenTelemetry's API is imported, and `meter`'s instruments do nothing.
"""

import functools
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from opentelemetry import metrics

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.trace import Tracer

log = logging.getLogger(__name__)

PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
DEFAULT_TRACE_RATIO = 0.01
GAUGE_SECONDS = 30

meter = metrics.get_meter("tickwell")

_identity: dict[str, str] = {}
_tracer: "Tracer | None" = None


class Gauge:
    """Its values lapse unless they are set again, so a former leader's last word keeps no alarm ringing."""

    def __init__(self, name: str, unit: str = "", description: str = "") -> None:
        self._values: dict[tuple[tuple[str, str], ...], tuple[float, float]] = {}
        meter.create_observable_gauge(name, [self.observe], unit, description)

    def set(self, value: float, labels: Mapping[str, str] | None = None) -> None:
        self._values[tuple((labels or {}).items())] = value, time.monotonic()

    def observe(self, _: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
        for labels, (value, set_at) in self._values.copy().items():
            if time.monotonic() - set_at < GAUGE_SECONDS:
                yield metrics.Observation(value, dict(labels))


def setup(service: str, name: str) -> None:
    """Starts the exporters that the environment asks for. A process keeps its first name."""
    global _tracer
    if not _identity:
        _identity.update({"service.name": f"tickwell-{service}", "service.instance.id": name})
        if _exports("TRACES"):
            _tracer = _start_tracing()
    # A broker always serves /metrics.
    if service in ("broker", "up") or _exports("METRICS"):
        _start_metrics()


def tracer() -> "Tracer | None":
    """None when tracing is off."""
    return _tracer


def prometheus_text() -> str:
    from prometheus_client import generate_latest

    _start_metrics()
    return generate_latest().decode()


@asynccontextmanager
async def serve_metrics(
    address: str | None, healthy: Callable[[], bool] = lambda: True
) -> AsyncIterator[str]:
    """Serves /metrics and /healthz in plain HTTP, if there is an address, and gives the bound one."""
    if not address:
        yield ""
        return
    from aiohttp import web

    from tickwell.rpc.web import serve_app

    async def get_metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=prometheus_text().encode(), headers={"Content-Type": PROMETHEUS_CONTENT_TYPE}
        )

    async def get_health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if healthy() else web.Response(status=503, text="unhealthy\n")

    _start_metrics()
    app = web.Application()
    app.add_routes([web.get("/metrics", get_metrics), web.get("/healthz", get_health)])
    async with serve_app(app, address, "--metrics") as bound:
        log.info("serving /metrics and /healthz on %s", bound)
        yield bound


@functools.cache
def _exports(signal: str) -> bool:
    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}", ""
        )

    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if setting("ENDPOINT") else "none")
    if "otlp" not in exporters or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return False
    if setting("PROTOCOL") not in ("", "grpc"):
        log.warning("not exporting %s: set OTEL_EXPORTER_OTLP_PROTOCOL to grpc", signal.lower())
        return False
    return True


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    return Resource.create(_identity).merge(OTELResourceDetector().detect())


@functools.cache
def _start_metrics() -> None:
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

    readers: list[MetricReader] = [PrometheusMetricReader()]
    if _exports("METRICS"):
        from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter

        readers.append(PeriodicExportingMetricReader(OTLPMetricExporter()))
    metrics.set_meter_provider(MeterProvider(metric_readers=readers, resource=_resource()))


def _start_tracing() -> "Tracer":
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

    # OpenTelemetry's own default traces everything, which a busy scheduler cannot afford.
    sampler = None if os.environ.get("OTEL_TRACES_SAMPLER") else ParentBasedTraceIdRatio(DEFAULT_TRACE_RATIO)
    provider = TracerProvider(sampler=sampler, resource=_resource())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider.get_tracer("tickwell")
