"""The agent's metrics, which are read only when they are collected, and its spans."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.metrics import CallbackOptions, Observation

from tickwell.agent.context import Context
from tickwell.agent.core import Core
from tickwell.agent.outputs import Outputs
from tickwell.agent.task import THREAD, Action
from tickwell.internal.v1.dispatch_pb2 import Outcome
from tickwell.rpc import telemetry

# The agents of this process, by name.
observed: dict[str, tuple[Core, Outputs]] = {}


def _each(read: Callable[[Core, Outputs], float]) -> list[Callable[[CallbackOptions], Iterable[Observation]]]:
    return [lambda _: [Observation(read(*parts), {"server": name}) for name, parts in list(observed.items())]]


def _outcomes(_: CallbackOptions) -> Iterator[Observation]:
    for name, (core, _outputs) in list(observed.items()):
        for label, outcome in Outcome.items()[1:]:
            labels = {"server": name, "outcome": label.removeprefix("OUTCOME_").lower()}
            yield Observation(core.ledger.outcomes[outcome], labels)


for _name, _description, _read in (
    ("running", "Tasks in the pool", _each(lambda core, _: len(core.slots.running))),
    ("queued", "Tasks that wait in the agent for a slot", _each(lambda core, _: core.slots.queued)),
    ("pool_size", "The pool's size, flows included", _each(lambda core, _: core.slots.size)),
    (
        "connected",
        "1 while it follows the role's holder",
        _each(lambda core, _: int(core.stream is not None)),
    ),
    ("unsent_outputs", "Outputs that wait for a broker", _each(lambda _, outputs: outputs.unsent)),
):
    telemetry.meter.create_observable_gauge(f"tickwell.agent.{_name}", _read, description=_description)
telemetry.meter.create_observable_counter("tickwell.agent.tasks", [_outcomes], description="Tasks by outcome")
telemetry.meter.create_observable_counter(
    "tickwell.agent.dropped_outputs",
    _each(lambda _, outputs: outputs.dropped),
    description="Outputs dropped for want of a broker",
)


def traced(action: Action) -> Action:
    """Continues a task's trace, or begins one at its due time. With tracing off, the action is as it was."""
    if (tracer := telemetry.tracer()) is None:
        return action
    from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    call, extract = action.call, TraceContextTextMapPropagator().extract

    @contextmanager
    def span(ctx: Context) -> Iterator[None]:
        facts = {"tickwell.job": ctx.job, "tickwell.task_id": ctx.task_id, "tickwell.server": ctx.server}
        parent = extract({"traceparent": ctx._task.detail.traceparent})
        if not ctx._task.detail.traceparent:  # Begun here, it costs the scheduler and the journal nothing.
            due = tracer.start_span("schedule", parent, attributes=facts, start_time=ctx._task.at * 10**6)
            due.end()
            parent = set_span_in_context(due, parent)
        # An error's text is the user's data, and not masked yet, so only its type is recorded.
        with tracer.start_as_current_span(
            "task", parent, SpanKind.CONSUMER, facts, record_exception=False, set_status_on_exception=False
        ) as current:
            try:
                yield
            except BaseException as error:
                current.set_status(StatusCode.ERROR, type(error).__name__)
                raise

    def plain(ctx: Context) -> Any:
        with span(ctx):
            return call(ctx)

    async def awaited(ctx: Context) -> Any:
        with span(ctx):
            return await call(ctx)

    return action._replace(call=plain if action.lane == THREAD else awaited)
