"""What is known of one server at one instant, in the terms that conditions ask for."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tickwell.broker.balancer.series import Series
from tickwell.model.conditions import Term


@dataclass(slots=True)
class Reading:
    # None while an agent that has just left may still turn up at another broker.
    connected: bool | None = None
    values: dict[str, float] = field(default_factory=dict)
    # Why each other term has no value.
    missing: dict[str, str] = field(default_factory=dict)
    # The missing terms that are gauges which a reporting agent does not publish.
    unpublished: set[str] = field(default_factory=set)


class Facts(NamedTuple):
    now: int
    connected: bool | None
    started_at: int
    series: Series
    # Whether each job that the agent has been asked about has a task running there.
    running: Mapping[str, bool]
    # The calendars that include today.
    calendars: Container[str]


def read(terms: Mapping[str, Term], facts: Facts) -> Reading:
    reading = Reading(facts.connected)
    for label, term in terms.items():
        value = _value(term, facts)
        if not isinstance(value, str):
            reading.values[label] = value
            continue
        reading.missing[label] = value
        if term.kind == "gauge" and facts.connected and facts.series.settled and not _has(term, facts):
            reading.unpublished.add(label)
    return reading


def _has(term: Term, facts: Facts) -> bool:
    return facts.series.value(term._replace(seconds=0)) is not None


def _value(term: Term, facts: Facts) -> float | str:
    """The value, or why there is none."""
    if term.kind == "in_calendar":
        return float(term.name in facts.calendars)
    if facts.connected is None:
        return "its agent has just left, and may come back"
    if term.kind == "connected":
        return float(facts.connected)
    if not facts.connected:
        return "its agent is not connected"
    if term.kind == "uptime":
        return max(facts.now - facts.started_at, 0) / 1000
    if term.kind == "is_running":
        running = facts.running.get(term.name)
        return f"its agent has not yet reported on {term.name}" if running is None else float(running)
    if not facts.series.settled:
        return "its agent has not yet reported its load"
    value = facts.series.value(term)
    if value is None:
        return f"its agent publishes no gauge named {term.name}"
    # A broker that has only just met a running agent would take a few samples for the whole span.
    if term.seconds and not facts.series.reaches(
        max(facts.now - term.seconds * 1000, facts.started_at + 3000)
    ):
        return f"this broker is still collecting {term.seconds}s of samples"
    return value
