"""How the flows stand on one server. Pure: readings and the time go in, the server's state changes.

    idle --when--> waiting --for--> active --until--> resting --cooldown--> idle

- Not knowing changes nothing. An active flow ends only on evidence, so neither a broker's restart nor an
  agent's absence opens a gate. A gauge that a reporting agent does not publish is evidence against `when`.
- A change and the one-off actions that it calls for go into the same ServerState, which is stored whole.
- Time spent waiting is not stored: a new broker counts `for` from the start.
"""

from collections.abc import Sequence

from tickwell.broker.balancer.reading import Reading
from tickwell.broker.balancer.rules import Rule
from tickwell.internal.v1.directory_pb2 import FlowState, ServerState
from tickwell.model.conditions import Condition
from tickwell.model.times import format_duration, to_timestamp
from tickwell.v1.flow_pb2 import FlowStatus


class Judge:
    def __init__(self, server: str, state: ServerState) -> None:
        self.server = server
        self.state = state
        self.rules: Sequence[Rule] = ()
        # When a flow will become active if nothing changes. 0: never.
        self.due = 0
        # Whether a flow that gives up the role is active, or its condition holds or cannot be judged yet.
        self.strained = False
        self._reading = Reading()
        self._holding: dict[bytes, int] = {}
        # Reading a protobuf map costs more than evaluating a condition.
        self.active = {name for name, flow in state.flows.items() if not flow.ended_at}

    def adopt(self, rules: Sequence[Rule], now: int) -> None:
        """Ends the activations of flows that were edited or deleted, or no longer cover this server."""
        self.rules = rules
        digests = {rule.digest for rule in rules}
        self._holding = {digest: since for digest, since in self._holding.items() if digest in digests}
        for name in [name for name, flow in self.state.flows.items() if flow.digest not in digests]:
            if name in self.active:
                self._end(name, now)
            del self.state.flows[name]

    def step(self, reading: Reading, now: int) -> None:
        self._reading = reading
        self.due = 0
        self.strained = False
        for rule in self.rules:
            holds = rule.when.evaluate(reading.values)
            if rule.name in self.active:
                if self._is_over(rule, holds):
                    self._end(rule.name, now)
                    if not rule.cooldown_ms:
                        del self.state.flows[rule.name]
            elif holds and (reading.connected or "connected" in rule.when.terms):
                self._wait(rule, now)
            else:
                self._holding.pop(rule.digest, None)
            if rule.gives_up:
                unsure = holds is None and reading.connected and not self._is_refuted(rule.when)
                self.strained |= bool(holds or unsure) or rule.name in self.active

    def _is_over(self, rule: Rule, holds: bool | None) -> bool:
        if rule.until:
            return bool(rule.until.evaluate(self._reading.values))
        return holds is False or (holds is None and self._is_refuted(rule.when))

    def _is_refuted(self, condition: Condition) -> bool:
        """Whether an unknown verdict is not for want of a report."""
        return condition.terms.keys() & self._reading.missing.keys() <= self._reading.unpublished

    def _wait(self, rule: Rule, now: int) -> None:
        since = self._holding[rule.digest] = min(self._holding.get(rule.digest, now), now)
        start = max(since + rule.hold_ms, now + self._rest_left(rule, now))
        if start > now:
            self.due = min(self.due or start, start)
            return
        del self._holding[rule.digest]
        self.active.add(rule.name)
        values = self._values(rule.when)
        flow = FlowState(digest=rule.digest, started_at=now, values=values)
        self.state.flows[rule.name].CopyFrom(flow)
        self.state.owed.add(flow=rule.name, state=flow)
        if rule.run_job:
            self.state.owed.add(flow=rule.name, state=flow, run_job=rule.run_job)
        if channels := rule.flow.then.notify:
            message = f"flow {rule.name} is active on {self.server}: {rule.when.text}{_shown(values)}"
            self.state.owed.add(flow=rule.name, state=flow, notify=channels, message=message)

    def _end(self, name: str, now: int) -> None:
        self.active.remove(name)
        flow = self.state.flows[name]
        flow.ended_at = max(now, flow.started_at)
        self.state.owed.add(flow=name, state=flow)

    def _rest_left(self, rule: Rule, now: int) -> int:
        if not rule.cooldown_ms or rule.name not in self.state.flows:
            return 0
        # A clock that was set back by more than the cooldown ends it.
        return max(rule.cooldown_ms - abs(now - self.state.flows[rule.name].ended_at), 0)

    def _values(self, source: Condition | Rule) -> dict[str, float]:
        known = self._reading.values
        return {label: round(known[label], 6) for label in source.terms if label in known}

    def explain(self, rule: Rule, now: int) -> FlowStatus:
        status = FlowStatus(server=self.server, values=self._values(rule))
        if rule.name in self.active:
            status.active = True
            status.since.CopyFrom(to_timestamp(self.state.flows[rule.name].started_at))
            status.reason = self._why_active(rule)
        else:
            status.reason = self._why_not(rule, now)
        return status

    def _why_active(self, rule: Rule) -> str:
        condition = rule.until or rule.when
        if condition.evaluate(self._reading.values) is None:
            return f"stays active, since `{condition.text}` cannot be judged: {self._why_unknown(condition)}"
        return f"active until `{condition.text}`" if rule.until else f"active while `{condition.text}`"

    def _why_not(self, rule: Rule, now: int) -> str:
        text = rule.when.text
        if rest := self._rest_left(rule, now):
            return f"resting for {_seconds(rest)} more of its cooldown"
        holds = rule.when.evaluate(self._reading.values)
        if holds is None:
            return f"`{text}` cannot be judged: {self._why_unknown(rule.when)}"
        if not holds:
            return f"`{text}` does not hold"
        if rule.digest in self._holding:
            held = _seconds(now - self._holding[rule.digest])
            return f"`{text}` has held for {held} of {format_duration(rule.hold_ms)}"
        return "it has just ended" if self._reading.connected else "its agent is not connected"

    def _why_unknown(self, condition: Condition) -> str:
        missing = self._reading.missing
        reasons = dict.fromkeys(missing[label] for label in condition.terms if label in missing)
        return "; ".join(reasons) or "it divides by zero"


def _seconds(ms: int) -> str:
    return format_duration(max(round(ms / 1000), 0) * 1000)


def _shown(values: dict[str, float]) -> str:
    listed = ", ".join(f"{label} = {value:g}" for label, value in values.items())
    return f" ({listed})" if listed else ""
