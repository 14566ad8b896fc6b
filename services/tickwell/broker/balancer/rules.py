"""Flows made ready to evaluate, and what the active ones come to."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence

from tickwell.internal.v1.directory_pb2 import FlowState
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.internal.v1.uplink_pb2 import Settings
from tickwell.model.conditions import parse
from tickwell.model.errors import TickwellError
from tickwell.model.names import split_job
from tickwell.model.times import duration_ms
from tickwell.model.validate import LOG_LEVELS, check_flow
from tickwell.v1.flow_pb2 import SCHEDULER_ROLE_ACTION_GIVE_UP, Flow

log = logging.getLogger(__name__)


class Rule:
    def __init__(self, flow: Flow) -> None:
        check_flow(flow)
        self.flow = flow
        self.name = flow.name
        self.digest = hashlib.sha256(flow.SerializeToString(deterministic=True)).digest()[:8]
        self.when = parse(flow.when, "when")
        self.until = parse(flow.until, "until") if flow.until else None
        self.hold_ms = duration_ms(getattr(flow, "for"))
        self.cooldown_ms = duration_ms(flow.cooldown)
        self.gives_up = flow.then.scheduler_role == SCHEDULER_ROLE_ACTION_GIVE_UP
        self.run_job = "/".join(split_job(flow.then.run_job)) if flow.then.run_job else ""
        self.terms = {**self.when.terms, **(self.until.terms if self.until else {})}
        self.watched = self.when.jobs | (self.until.jobs if self.until else frozenset())

    @property
    def apps(self) -> set[str]:
        """Those whose jobs it names."""
        return {job.partition("/")[0] for job in (*self.watched, self.run_job) if job}

    def is_active_in(self, state: FlowState | None) -> bool:
        return state is not None and not state.ended_at and state.digest == self.digest

    def excludes(self, hello: Hello) -> str:
        """Why the flow does not judge this server, or nothing if it does."""
        if self.flow.servers and hello.name not in self.flow.servers:
            return "it is not among the flow's servers"
        for key, value in sorted(self.flow.labels.items()):
            if hello.labels.get(key) != value:
                return f"its agent lacks the label {key}={value}"
        return ""


class Rulebook:
    """Every flow at one instant. A stored flow that cannot be read is set aside with its fault."""

    def __init__(self, flows: Mapping[str, Flow]) -> None:
        self.rules: dict[str, Rule] = {}
        self.faults: dict[str, str] = {}
        for name, flow in sorted(flows.items()):
            try:
                self.rules[name] = Rule(flow)
            except TickwellError as error:
                log.error("flow %s cannot be read: %s", name, error)
                self.faults[name] = str(error)
        terms = (term for rule in self.rules.values() for term in rule.terms.values())
        self.calendars = {term.name for term in terms if term.kind == "in_calendar"}

    def of(self, hello: Hello) -> list[Rule]:
        return [rule for rule in self.rules.values() if not rule.excludes(hello)]


def settings_of(server: str, active: Sequence[Rule], *, drained: bool, watched: Iterable[str]) -> Settings:
    """The strictest of each: skip over redirect over queue, the smallest pool, the quietest log."""
    settings = Settings(watched_jobs=sorted(watched))
    actions = [rule.flow.then for rule in active]
    settings.pool_size = min((then.pool_size for then in actions if then.pool_size), default=0)
    levels = (then.log_level.lower() for then in actions if then.log_level)
    settings.log_level = max(levels, key=LOG_LEVELS.index, default="")
    gate = settings.gate
    gate.drained = drained
    if gating := [rule.flow for rule in active if rule.flow.then.new_jobs]:
        strictest = max(gating, key=lambda flow: flow.then.new_jobs)
        gate.new_jobs = strictest.then.new_jobs
        gate.reason = f"flow {strictest.name} is active on {server}"
        # A job must pass every gate.
        if all(flow.then.HasField("except_priority") for flow in gating):
            gate.except_priority = max(flow.then.except_priority for flow in gating)
    if drained:
        gate.reason = f"{server} is drained; `tickwell server resume {server}` ends that"
    return settings
