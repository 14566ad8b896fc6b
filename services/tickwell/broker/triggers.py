"""Runs that a caller asks for: a trigger, and a backfill."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tickwell.broker.context import Broker
from tickwell.broker.edits import rights
from tickwell.broker.views import schedule_of
from tickwell.internal.v1.control_pb2 import OpenRunsRequest, OpenRunsResponse
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model import checks, limits
from tickwell.model.errors import FailedPrecondition, InvalidArgument
from tickwell.model.names import quoted
from tickwell.model.runs import RunId
from tickwell.model.times import duration_ms, format_time, now_ms, timestamp_ms
from tickwell.rpc import telemetry
from tickwell.rpc.access import Caller
from tickwell.v1.job_service_pb2 import BackfillJobRequest, TriggerJobRequest
from tickwell.v1.run_pb2 import TRIGGER_BACKFILL, TRIGGER_MANUAL, Run


def checked_request_id(request_id: str) -> str:
    if len(request_id) > limits.REQUEST_ID_LENGTH:
        raise InvalidArgument(
            f"it has {len(request_id)} characters; use at most {limits.REQUEST_ID_LENGTH}, such as a UUID",
            reason="BAD_REQUEST_ID",
            field="request_id",
        )
    return request_id


async def trigger(
    broker: Broker, stored: StoredJob, request: TriggerJobRequest, caller: Caller, traceparent: str
) -> Run:
    job = stored.job
    if request.params or request.server:
        app = broker.catalog.app(job.app)
        rights.require_action(caller, app.app if app else None, job, "choose the params or the server of")
    opening = OpenRunsRequest(trigger=TRIGGER_MANUAL, server=request.server)
    if request.params:
        _check_params(request.params)
        opening.params = request.params
    if request.server:
        await _check_server(broker, request.server, caller)
    opened = await _open(broker, stored, opening, request.request_id, traceparent)
    if opened.live.runs:
        return opened.live.runs[0]
    key = opened.keys[0]
    return await broker.history.run_when_archived(RunId(key.uid, key.at, key.seq), opened.live.position)


async def backfill(
    broker: Broker, stored: StoredJob, request: BackfillJobRequest, traceparent: str
) -> list[str]:
    instants = await _occurrences(broker, stored, *_span(request, now_ms()))
    if not instants:
        return []
    opening = OpenRunsRequest(trigger=TRIGGER_BACKFILL, instants=instants)
    opened = await _open(broker, stored, opening, request.request_id, traceparent)
    return [str(RunId(key.uid, key.at, key.seq)) for key in opened.keys]


async def _open(
    broker: Broker, stored: StoredJob, opening: OpenRunsRequest, request_id: str, traceparent: str
) -> OpenRunsResponse:
    opening.uid = stored.uid
    # The broker's own retries across a takeover must open nothing twice either.
    opening.request_id = checked_request_id(request_id) or secrets.token_urlsafe(12)
    with _traced(stored, traceparent) as opening.traceparent:
        opened: OpenRunsResponse = await broker.holder.call("OpenRuns", opening)
    return opened


@contextlib.contextmanager
def _traced(stored: StoredJob, traceparent: str) -> Iterator[str]:
    """Gives the traceparent that the run continues: our span's, or with tracing off the caller's."""
    tracer = telemetry.tracer()
    if tracer is None:
        yield traceparent
        return
    propagator = TraceContextTextMapPropagator()
    parent = propagator.extract({"traceparent": traceparent})
    attributes = {"tickwell.job": f"{stored.job.app}/{stored.job.name}"}
    with tracer.start_as_current_span("trigger", parent, attributes=attributes):
        carrier: dict[str, str] = {}
        propagator.inject(carrier)
        yield carrier.get("traceparent", "")


def _check_params(params: str) -> None:
    if (size := len(params.encode())) > limits.JOB_BYTES:
        raise InvalidArgument(
            f"they take {size:,} bytes and the most is {limits.JOB_BYTES:,}; pass a reference to bulky data",
            reason="TOO_LARGE",
            field="params",
        )
    checks.json_text(params, "params")


async def _check_server(broker: Broker, name: str, caller: Caller) -> None:
    known = await broker.directory.seen_by(caller)
    if name not in known:
        listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
        raise InvalidArgument(
            f"there is no server {quoted(name)}; " + (f"use one of {listed}" if known else "start an agent"),
            reason="UNKNOWN_SERVER",
            field="server",
        )


def _span(request: BackfillJobRequest, now: int) -> tuple[int, int]:
    for field in ("start", "end"):
        if not request.HasField(field):
            raise InvalidArgument("a backfill needs both start and end", reason="BAD_SPAN", field=field)
        checks.timestamp(getattr(request, field), field)
    start, end = timestamp_ms(request.start), timestamp_ms(request.end)
    if start > min(end, now):
        limit = f"end, {format_time(end)}" if start > end else "now"
        raise InvalidArgument(
            f"{format_time(start)} is later than {limit}; give a span that lies in the past",
            reason="BAD_SPAN",
            field="start",
        )
    return start, min(end, now)  # what is still to come will run by its schedule


async def _occurrences(broker: Broker, stored: StoredJob, start: int, end: int) -> list[int]:
    anchor = stored.anchor
    if every := duration_ms(stored.job.every):
        anchor = start - 1 - (start - 1 - anchor) % every  # the same phase, from before the job was created
    schedule = schedule_of(broker.catalog, stored, anchor)
    if schedule is None or schedule.delay:
        raise FailedPrecondition(
            "the job has no fixed occurrences, so there are none to make up; run it with `tickwell job run`",
            reason="NO_OCCURRENCES",
            field="job",
        )
    instants: list[int] = []
    at = schedule.next(start - 1)
    while at is not None and at <= end:
        if len(instants) == limits.BACKFILL_RUNS:
            raise InvalidArgument(
                f"the span holds over {limits.BACKFILL_RUNS:,} occurrences; "
                f"end it at {format_time(instants[-1])}, and backfill the rest afterwards",
                reason="SPAN_TOO_LONG",
                field="end",
            )
        instants.append(at)
        at = schedule.next(at)
        if not len(instants) % 500:
            await asyncio.sleep(0)
    return instants
