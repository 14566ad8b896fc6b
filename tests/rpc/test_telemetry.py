"""Telemetry and logs are set up once a process, so each test runs its own."""

import json
import os
import re
import signal
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from harness import Cluster, Process, eventually
from tickwell.rpc import telemetry

SERVICE = """
import logging, sys
from tickwell.rpc import logs, process, telemetry

counter = telemetry.meter.create_counter("tickwell.things")
log = logging.getLogger("tickwell.test")

async def main(stop):
    async with telemetry.serve_metrics(sys.argv[2]):
        counter.add(3)
        if tracer := telemetry.tracer():
            tracer.start_span("work").end()
        log.info("two\\nlines", extra={"job": "a/b"})
        log.info("ready with sdk=%s", "opentelemetry.sdk" in sys.modules)
        await stop.wait()

logs.setup("info", sys.argv[1])
telemetry.setup("scheduler", "s1")
process.run_service(main)
"""


@pytest.fixture
def service(tmp_path):
    def start(log_format="text", metrics="", **variables):
        env = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")} | variables
        return Process(
            "service", [sys.executable, "-c", SERVICE, log_format, metrics], tmp_path / "log", env=env
        )

    return start


def test_when_off_the_sdk_is_not_even_imported_and_json_logs_keep_their_fields(service):
    with service("json") as process:
        process.wait_for("ready with sdk=False")
        process.signal(signal.SIGINT)
        assert process.wait() == 0
        first, *_ = map(json.loads, process.log().splitlines())
    assert first.pop("time").endswith("Z")
    assert first == {"level": "info", "logger": "tickwell.test", "message": "two\nlines", "job": "a/b"}


def test_the_listener_serves_metrics_and_health_and_a_text_record_is_one_line(service):
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with service(metrics="127.0.0.1:0") as process:
        address = process.wait_for(r"(?s)/healthz on (\S+).*ready")[1]
        assert fetch(f"http://{address}/healthz").read() == b"ok\n"
        assert re.search(rb"\ntickwell_things_total\S* 3", fetch(f"http://{address}/metrics").read())
        assert "test: two\\nlines job=a/b\n" in process.log()


@pytest.fixture
def collector():
    """Its address, and the requests that it has been sent."""
    received = []

    class Collector:
        def __init__(self, response):
            self.response = response

        def Export(self, request, context):
            received.append(request)
            return self.response

    server = grpc.server(ThreadPoolExecutor(2))
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(
        Collector(metrics_service_pb2.ExportMetricsServiceResponse()), server
    )
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(
        Collector(trace_service_pb2.ExportTraceServiceResponse()), server
    )
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield endpoint, received
    server.stop(0)


def test_metrics_and_spans_reach_a_collector_named_by_the_standard_variables(service, collector):
    endpoint, received = collector
    with service(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_TRACES_SAMPLER="always_on") as process:
        process.wait_for("ready")
        assert process.stop() == 0
    for name in ('"tickwell.things"', '"work"'):
        assert any(name in export and '"tickwell-scheduler"' in export for export in map(str, received))


def test_a_trace_leads_from_a_trigger_or_a_due_time_to_the_task(tmp_path, collector):
    endpoint, received = collector
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint,
        "OTEL_TRACES_SAMPLER": "parentbased_always_on",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }

    def edges():
        scopes = [
            scope for export in received for each in export.resource_spans for scope in each.scope_spans
        ]
        spans = {span.span_id: span for scope in scopes for span in scope.spans}
        return {(spans[s.parent_span_id].name, s.name) for s in spans.values() if s.parent_span_id in spans}

    with Cluster(tmp_path, env=env) as cluster:
        cluster.up()
        client = cluster.client()
        client.jobs.create("due", at="2020-01-01T00:00:00Z", shell="true")
        client.jobs.create("asked", shell="true")
        assert client.jobs.run("asked").wait().state == "succeeded"
        eventually(lambda: edges() == {("trigger", "task"), ("schedule", "task")})


def test_a_gauge_that_is_no_longer_set_lapses(monkeypatch):
    gauge = telemetry.Gauge("tickwell.lapsing")
    gauge.set(7, {"kind": "a"})
    assert [(each.value, each.attributes) for each in gauge.observe(None)] == [(7, {"kind": "a"})]
    monkeypatch.setattr(telemetry, "GAUGE_SECONDS", 0)
    assert not list(gauge.observe(None))
