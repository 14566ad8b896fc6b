"""The agent's side of dispatch.proto, with no clock, socket or thread.

`now` is the agent's monotonic clock and `wall` the time since 1970, both in ms. A stream is any
object that stands for one connection. To drive it:

    core = Core(pool_size)
    core.receive(stream, message, now)     for each SchedulerMessage
    core.detach(stream)                    when a stream ends
    while task := core.start(now): ...     the task has begun: see task.Task for what it is
    core.offer(task, mapped)               a piece of its Map; False means offer it again later
    core.end(task, now, ending)            it has returned; the default ending is a success
    for report in core.tick(now, wall)     send each on core.stream; call after any of the above,
                                           and when core.patience(now) ms have passed
    core.complaint(now)                    a message to send on every stream, if any
    core.take_stopped()                    running tasks that were told to stop, for `task.stop`
    core.configure(gate, pool_size), core.health, core.shut_down(now), core.abandon(now)

Invariants:
- Only the stream of the newest Sync is listened to, and only under that Sync's epoch.
- A number that is held is never queued a second time, so no assignment starts twice.
- `start` checks the permit against the time that it is given, so a process that was frozen starts
  nothing until a ping that it sent recently has been answered.
"""

import math
from collections.abc import Collection, Iterable

from tickwell.agent.intake import Intake
from tickwell.agent.ledger import Ledger, Row
from tickwell.agent.slots import Slots
from tickwell.agent.task import DONE, PLAIN, THREAD, Ending, Host, Task
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.model.times import format_duration

PERMIT_MS = 10_000
PING_MS = 500
WATCH_MS = 50
UNANSWERED_MS = 3_000
COMPLAINT_MS = 1_000
# How long a handler has to notice that it was stopped before it is reported as lingering.
LINGER_MS = 200
# Longer than a holder takes to give up on an agent, after which going back could start nothing twice.
RETIRED_MS = 30_000
# What the holder decided before it heard of a shutdown arrives within this.
LAST_DISPATCH_MS = 150

_RETURNED = Ending(pb.OUTCOME_RETURNED)
_CANCELLED = Ending(pb.OUTCOME_CANCELLED)


class Core:
    def __init__(self, pool_size: int, host: Host | None = None) -> None:
        self.slots = Slots(pool_size)
        self.ledger = Ledger()
        self.health = 5
        self.stream: object = None
        self.epoch = 0
        self.generation = ""
        # Tasks start only before this time.
        self.permit = -math.inf
        self._intake = Intake(host or Host())
        self._retired: dict[str, float] = {}
        self._gate = pb.Gate()
        self._stopping_since: float | None = None
        self._stopped: list[Task] = []
        self._status: pb.Status | None = None
        self._synced_anew = False
        self._to_wall = 0.0
        self._next_ping = self._next_watch = -math.inf
        self._next_start_by = self._next_complaint = math.inf

    def receive(self, stream: object, message: pb.SchedulerMessage, now: float) -> None:
        if message.HasField("sync"):
            self._sync(stream, message.epoch, message.sync, now)
        if stream != self.stream or message.epoch != self.epoch:
            return
        if message.HasField("feed") and message.feed.number not in self.ledger.held:
            self._intake.feed(message.feed)
        if message.HasField("dispatch"):
            self._accept(message.dispatch, now)
        if message.recall:
            self._withdraw(message.recall[:], _RETURNED)
        if message.cancel:
            numbers = message.cancel[:]
            self._withdraw(numbers, _CANCELLED)
            for task in self._running(set(numbers)):
                self._stop(task, pb.OUTCOME_CANCELLED, "cancelled", now)
        if message.release:
            for number in message.release:
                self.ledger.kept.pop(number, None)
            for task in self._running(set(message.release)):
                task.released = True
        self.ledger.acknowledge(message.ack)
        if message.pong:
            self.permit = max(self.permit, message.pong + PERMIT_MS)
            self._next_complaint = now + UNANSWERED_MS

    def detach(self, stream: object) -> None:
        if stream == self.stream:
            self.stream = None

    def configure(self, gate: pb.Gate, pool_size: int) -> None:
        self.slots.resize(pool_size)
        if gate != self._gate:
            self._gate = gate
            self._hand_back(self.slots.remove(self._barred))

    def shut_down(self, now: float) -> None:
        """Hands back what waits, and takes nothing more."""
        self._stopping_since = now
        self._next_ping = now
        self._hand_back(self.slots.remove(lambda task: True))

    def abandon(self, now: float) -> None:
        """Reports what still runs as lost, and tells it to stop."""
        for task in self.slots.running:
            self._stop(task, pb.OUTCOME_LOST, "still running when its agent's --grace ran out", now)
            if not task.disowned:
                self._record(task, now, self._stop_ending(task))
            task.disowned = True

    @property
    def parted(self) -> bool:
        """Whether, since `shut_down`, the holder has all that it is owed and will send no more."""
        if self._stopping_since is None or not self.ledger.settled:
            return False
        return not self.epoch or self.permit - PERMIT_MS >= self._stopping_since + LAST_DISPATCH_MS

    def start(self, now: float, lane: int = THREAD) -> Task | None:
        if now >= self.permit:
            return None
        if now + self._to_wall > self._next_start_by:
            self._hand_back_late(now)
        return self.slots.take(lane, now)

    def startable(self, now: float, lane: int) -> int:
        return self.slots.startable(lane) if now < self.permit else 0

    def offer(self, task: Task, piece: pb.Mapped) -> bool:
        return bool(task.stop) or task.disowned or self.ledger.add_piece(piece)

    def end(self, task: Task, now: float, ending: Ending = DONE) -> None:
        self.slots.free(task)
        if task.disowned:
            return
        if task.stop:
            self._record(task, now, self._stop_ending(task)._replace(has_output=ending.has_output))
        elif ending is DONE and (task.detail is PLAIN or not task.detail.keep):
            task.ended = now
            self.ledger.done.append(task)
        else:
            self._record(task, now, ending)

    def complaint(self, now: float) -> pb.AgentMessage | None:
        """What to tell every scheduler, if the holder has stopped answering."""
        if now < self._next_complaint:
            return None
        self._next_complaint = now + COMPLAINT_MS
        return pb.AgentMessage(unanswered_epoch=self.epoch)

    def take_stopped(self) -> list[Task]:
        stopped, self._stopped = self._stopped, []
        return stopped

    def patience(self, now: float) -> float:
        """How long `tick` can wait if nothing else happens."""
        if self.slots.running or self.slots.queued or self._stopping_since is not None:
            return WATCH_MS
        return PING_MS if self.stream is None else min(PING_MS, max(0, self._next_ping - now))

    def tick(self, now: float, wall: float) -> list[pb.Report]:
        self._to_wall = wall - now
        if wall > self._next_start_by:
            self._hand_back_late(now)
        self._hand_back(self.slots.shed(now))
        newly_long = self._watch(now) if now >= self._next_watch else []
        if self.stream is None:
            return []
        reports = self._resume(now) if self._synced_anew else []
        fresh = self.ledger.reports(self._to_wall)
        last = fresh[-1] if fresh else pb.Report()
        for task in newly_long:
            task.announced = True
            last.started.number.append(task.number)
            last.started.time.append(int(task.started + self._to_wall))
        self._add_news(last, now)
        if fresh or last.ByteSize():
            last.time = int(wall)
            reports += fresh or [last]
        for report in reports:
            report.epoch = self.epoch
        return reports

    def _sync(self, stream: object, epoch: int, sync: pb.Sync, now: float) -> None:
        if sync.generation != self.generation:
            self._retired = {name: until for name, until in self._retired.items() if until > now}
            if sync.generation in self._retired:
                return
            self._change_generation(sync.generation, now)
        elif epoch < self.epoch:
            return
        self.stream, self.epoch = stream, epoch
        self._synced_anew, self._next_watch = True, now
        still_open = set(sync.open[:])
        dropped = self.slots.remove(lambda task: task.number not in still_open)
        self.ledger.held.difference_update(task.number for task in dropped)
        self.ledger.sync(still_open, sync.kept[:])
        self._intake.feeds.clear()
        for task in self.slots.running:
            task.announced = False
            if task.number not in still_open:
                task.released = True
                if task.detail.grid:
                    self._stop(task, pb.OUTCOME_CANCELLED, "its grid attempt has ended", now)

    def _change_generation(self, generation: str, now: float) -> None:
        if self.generation:
            self._retired[self.generation] = now + RETIRED_MS
        self.generation, self.permit = generation, -math.inf
        self.slots.remove(lambda task: True)
        self.ledger.clear()
        for task in self.slots.running:
            task.disowned = True
            if task.detail.grid:
                self._stop(task, pb.OUTCOME_CANCELLED, "the cluster was restored", now)

    def _accept(self, dispatch: pb.Dispatch, now: float) -> None:
        held, numbers = self.ledger.held, dispatch.number[:]
        tasks = self._intake.tasks(dispatch)
        if not held.isdisjoint(numbers):
            tasks = [task for task in tasks if task.number not in held]
        held.update(numbers)
        if deadlines := [start_by for detail in dispatch.details[:] if (start_by := detail.start_by)]:
            self._next_start_by = min(self._next_start_by, *deadlines)
        if self._gate.new_jobs or self._gate.drained or self._stopping_since is not None:
            self._hand_back(filter(self._barred, tasks))
            tasks = [task for task in tasks if not self._barred(task)]
        self.slots.add(tasks, dispatch.background, now)

    def _barred(self, task: Task) -> bool:
        gate = self._gate
        if gate.drained or self._stopping_since is not None:
            return True
        urgent = gate.HasField("except_priority") and task.spec.priority >= gate.except_priority
        return bool(gate.new_jobs) and not (urgent or task.detail.forced)

    def _withdraw(self, numbers: list[int], ending: Ending) -> None:
        """Reports those of the assignments that wait here or never came, with that ending."""
        held, wanted = self.ledger.held, set(numbers)
        unknown = sorted(wanted - held)
        waiting = [task.number for task in self.slots.remove(lambda task: task.number in wanted)]
        held.update(unknown)
        self.ledger.rows += [Row(number, ending) for number in waiting + unknown]
        for number in unknown:
            self._intake.feeds.pop(number, None)

    def _hand_back(self, tasks: Iterable[Task]) -> None:
        self.ledger.rows += [Row(task.number, _RETURNED) for task in tasks]

    def _hand_back_late(self, now: float) -> None:
        wall, self._next_start_by = now + self._to_wall, math.inf

        def late(task: Task) -> bool:
            start_by = task.detail.start_by or math.inf
            if start_by >= wall:
                self._next_start_by = min(self._next_start_by, start_by)
            return start_by < wall

        self._hand_back(self.slots.remove(late))

    def _running(self, numbers: Collection[int]) -> list[Task]:
        return [task for task in self.slots.running if task.number in numbers and not task.disowned]

    def _stop(self, task: Task, outcome: int, reason: str, now: float) -> None:
        if not task.stop:
            task.stop_reason, task.stopped_at, task.stop = reason, now, outcome
            self._stopped.append(task)

    def _stop_ending(self, task: Task) -> Ending:
        return Ending(task.stop, task.stop_reason, "", task.stop_reason, bool(task.log and task.log.used))

    def _record(self, task: Task, now: float, ending: Ending) -> None:
        detail = task.detail
        row = Row(task.number, ending, task.started, now, detail.collect)
        self.ledger.rows.append(row)
        if detail.keep and not task.released:
            self.ledger.kept[task.number] = row

    def _watch(self, now: float) -> list[Task]:
        """Applies timeouts, reports what lingers, and returns the tasks whose start is now worth telling."""
        self._next_watch = now + WATCH_MS / 2
        newly_long = []
        for task in self.slots.running:
            age, spec = now - task.started, task.spec
            if 0 < spec.timeout <= age:
                self._stop(
                    task, pb.OUTCOME_TIMED_OUT, f"timed out after {format_duration(spec.timeout)}", now
                )
            if task.disowned:
                continue
            if age >= WATCH_MS and not task.announced:
                newly_long.append(task)
            if task.stop and spec.lingers and not task.lingering and now - task.stopped_at >= LINGER_MS:
                task.lingering = True
                # Its last output comes only when it returns, which no reader should wait for.
                ending = self._stop_ending(task)._replace(has_output=False)
                self.ledger.rows.append(
                    Row(task.number, ending, task.started, now, task.detail.collect, True)
                )
        return newly_long

    def _resume(self, now: float) -> list[pb.Report]:
        self._synced_anew, self._status, self._next_ping = False, None, now
        opening = pb.Report()
        self._add_news(opening, now)
        return [opening, *self.ledger.again()]

    def _add_news(self, report: pb.Report, now: float) -> None:
        slots = self.slots
        status = pb.Status(
            capacity=slots.capacity(slots.foreground),
            background_capacity=slots.capacity(slots.background),
            pool_size=slots.size,
            health=self.health,
            gate=self._gate,
            stopping=self._stopping_since is not None,
        )
        if status != self._status:
            self._status = status
            report.status.CopyFrom(status)
        if now >= self._next_ping:
            self._next_ping = now + (PING_MS if self._stopping_since is None else WATCH_MS)
            report.ping = max(1, int(now))
