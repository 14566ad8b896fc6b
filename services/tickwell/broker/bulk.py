"""Writes of many definitions: Apply and the batch calls.

Everything is first rehearsed in one draft, by the decisions that will write it, so a manifest with a fault
anywhere writes nothing. Only a concurrent change can then stop it halfway, and sending it again finishes it.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tickwell.broker.catalog import Catalog
from tickwell.broker.context import Broker
from tickwell.broker.draft import Draft
from tickwell.broker.edits import apps, jobs, masks, references, rights, shared
from tickwell.broker.edits.differences import differences
from tickwell.broker.edits.shared import Action
from tickwell.internal.v1.stored_pb2 import StoredApp, StoredCalendar
from tickwell.model import limits, validate
from tickwell.model.errors import InvalidArgument, LimitExceeded, TickwellError
from tickwell.model.names import check_name
from tickwell.model.times import now_ms
from tickwell.rpc.access import Caller
from tickwell.store import keys
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.cluster_pb2 import ApplyResponse, Change, Manifest
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Job

_ITEMS_A_TURN = 200  # between two turns of the event loop


@dataclass
class Step:
    """Like items and their decision. `path` names the list that they came in, for errors."""

    prefix: str
    path: str
    decide: Callable[[Draft, Any], Action]
    items: Sequence[Any]
    changing: list[Any] = field(default_factory=list)
    results: list[Action] = field(default_factory=list)


class Plan:
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._tally: Counter[Action] = Counter()
        self._changes: list[Change] = []

    async def rehearse(self, catalog: Catalog) -> None:
        await catalog.fresh()
        draft, stored = Draft(catalog, now_ms()), Draft(catalog, 0)
        for step in self._steps:
            for index, item in enumerate(step.items):
                try:
                    action = step.decide(draft, item)
                except TickwellError as error:
                    raise located(error, step.path, index) from None
                self._tally[action] += 1
                if action is not Action.NONE:
                    step.changing.append(item)
                    if len(self._changes) < limits.CHANGES_SHOWN:
                        self._changes.append(_change(stored, draft, step.prefix, _name(item), action))
                if not (index + 1) % _ITEMS_A_TURN:
                    await asyncio.sleep(0)

    async def write(self, broker: Broker) -> None:
        steps = [step for step in self._steps if step.changing]
        for step in steps:
            await broker.writer.write_each(step.decide, step.changing, step.results)
        if not steps:
            await broker.holder.await_definitions()  # an earlier try may have been saved and not confirmed

    def report(self, *, done: bool) -> ApplyResponse:
        return ApplyResponse(
            done=done,
            written=sum(len(step.results) for step in self._steps),
            created=self._tally[Action.CREATE],
            updated=self._tally[Action.UPDATE],
            unchanged=self._tally[Action.NONE],
            deleted=self._tally[Action.DELETE],
            changes=self._changes if done else (),
        )


class Intake:
    """Takes a manifest in pieces, and makes every check that needs no catalog as they arrive."""

    def __init__(self, caller: Caller, set_name: str, *, prune: bool = False) -> None:
        if set_name:
            check_name(set_name, "set")
        elif prune:
            raise InvalidArgument(
                "prune deletes the other jobs of a set; name the set too",
                reason="PRUNE_NEEDS_SET",
                field="set",
            )
        self._caller = caller
        self._set = set_name
        self._prune = prune
        self._items: dict[str, dict[str, Any]] = {
            path: {} for path in ("channels", "calendars", "apps", "jobs", "flows")
        }

    async def add(self, manifest: Manifest) -> None:
        for path in self._items:
            await self.add_items(path, getattr(manifest, path))

    async def add_items(self, path: str, items: Iterable[Any]) -> None:
        known = self._items[path]
        most = {"jobs": limits.JOBS, "apps": limits.APPS, "flows": limits.FLOWS}.get(
            path, limits.SHARED_DEFINITIONS
        )
        for item in items:
            try:
                self._accept(path, item)
                name = _name(item)
                if name in known:
                    raise InvalidArgument(
                        f"{name} is defined twice, first as {path}[{list(known).index(name)}]; remove one",
                        reason="DUPLICATE",
                        field="name",
                    )
                if len(known) == most:
                    raise LimitExceeded(
                        f"a cluster holds at most {most:,} {path}; leave some out",
                        reason=f"TOO_MANY_{path.upper()}",
                    )
            except TickwellError as error:
                raise located(error, path, len(known)) from None
            # Encoded, a job takes a fraction of the memory, and lets go of the request that it came in.
            known[name] = item.SerializeToString() if path == "jobs" else item
            if not len(known) % _ITEMS_A_TURN:
                await asyncio.sleep(0)

    async def plan(self, catalog: Catalog) -> Plan:
        """A rehearsed plan. What is named comes before what names it."""
        caller, set_name = self._caller, self._set
        items = {path: list(named.values()) for path, named in self._items.items()}
        # Pruning first frees places, but a job that a flow names has to wait for the flow to change.
        early, late = await self._pruned(catalog) if self._prune else ([], [])

        def prune(draft: Draft, key: str) -> Action:
            stored = draft.job(key)
            return jobs.delete_job(draft, key) if stored and stored.set == set_name else Action.NONE

        def put_job(draft: Draft, encoded: bytes) -> Action:
            return jobs.put_job(draft, Job.FromString(encoded), caller, set_name)[0]

        def put_calendar(draft: Draft, calendar: Any) -> Action:
            if draft.catalog.calendars.get(calendar.name) == calendar:
                return Action.NONE
            rights.require_admin(caller, "write calendars")
            return shared.put_calendar(draft, calendar)

        plan = Plan(
            [
                Step(keys.CHANNELS, "channels", shared.put_channel, items["channels"]),
                Step(keys.CALENDARS, "calendars", put_calendar, items["calendars"]),
                Step(keys.APPS, "apps", lambda d, app: apps.put_app(d, app, caller), items["apps"]),
                Step(keys.JOBS, "", prune, early),
                Step(keys.JOBS, "jobs", put_job, items["jobs"]),
                Step(keys.FLOWS, "flows", shared.put_flow, items["flows"]),
                Step(keys.JOBS, "", prune, late),
            ]
        )
        await plan.rehearse(catalog)
        return plan

    async def _pruned(self, catalog: Catalog) -> tuple[list[str], list[str]]:
        await catalog.fresh()
        gone = catalog.jobs.by_set.get(self._set, set()).difference(self._items["jobs"])
        mine = sorted(key for key in gone if self._caller.sees(key.partition("/")[0]))
        named = references.named_by_flows(Draft(catalog, 0))
        return [key for key in mine if keys.JOBS + key not in named], [
            key for key in mine if keys.JOBS + key in named
        ]

    def _accept(self, path: str, item: Any) -> None:
        if path == "jobs":
            jobs.accept(item, self._caller)
            return
        masks.strip(item)
        if path == "apps":
            validate.check_app(item)
            self._caller.require(item.name)
        elif path == "calendars":
            validate.check_calendar(item)
        else:
            rights.require_admin(self._caller, f"write {path}")
            (validate.check_channel if path == "channels" else validate.check_flow)(item)


def located(error: TickwellError, path: str, index: int) -> TickwellError:
    """The same error, with its field named from the request: "jobs[7].cron"."""
    if not path:
        error.field = "prune"
    elif error.field in ("", "job"):
        error.field = f"{path}[{index}]"
    else:
        error.field = f"{path}[{index}].{error.field}"
    return error


def _name(item: Any) -> str:
    if isinstance(item, bytes):
        item = Job.FromString(item)
    if isinstance(item, Job):
        return f"{item.app}/{item.name}"
    return item if isinstance(item, str) else str(item.name)


def _change(before: Draft, after: Draft, prefix: str, name: str, action: Action) -> Change:
    change = Change(kind=references.KINDS[prefix], name=name, action=action)
    if action is not Action.UPDATE:
        return change
    old, new = (_stored(draft, prefix, name) for draft in (before, after))
    if old is None:  # deleted during the rehearsal
        return change
    inner = {keys.JOBS: "job", keys.APPS: "app", keys.CALENDARS: "calendar"}.get(prefix)
    change.fields.extend(differences(*(getattr(each, inner) if inner else each for each in (old, new))))
    if prefix == keys.JOBS and old.set != new.set:
        change.fields.append(f"set: {old.set or '(none)'} -> {new.set}")
    return change


def _stored(draft: Draft, prefix: str, name: str) -> Any:
    kinds = {keys.APPS: StoredApp, keys.CALENDARS: StoredCalendar, keys.CHANNELS: Channel, keys.FLOWS: Flow}
    return draft.job(name) if prefix == keys.JOBS else draft.get(prefix + name, kinds[prefix])
