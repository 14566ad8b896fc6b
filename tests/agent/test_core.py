"""The protocol, with no clock: a Holder stands where a scheduler would, and time is a number."""

import random

import pytest
from google.protobuf.duration_pb2 import Duration

from tickwell.agent import cadence, ledger, window
from tickwell.agent import core as rules
from tickwell.agent.core import Core
from tickwell.agent.task import LANES, Action, Ending, Host
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.v1.flow_pb2 import NEW_JOBS_QUEUE
from tickwell.v1.job_pb2 import Job

WALL = 1_800_000_000_000
RETURNED, SUCCEEDED, CANCELLED = pb.OUTCOME_RETURNED, pb.OUTCOME_SUCCEEDED, pb.OUTCOME_CANCELLED


class LaneByName(Host):
    def action(self, job, handler):
        return Action(int(handler or 0), print)


class Holder:
    def __init__(self, pool_size=4):
        self.core = Core(pool_size, LaneByName())
        self.now = 1000
        self.sync()

    def send(self, stream=None, epoch=None, **fields):
        message = pb.SchedulerMessage(epoch=epoch or self.epoch, **fields)
        self.core.receive(stream or self.stream, message, self.now)

    def sync(self, stream="a", epoch=1, generation="g", **fields):
        self.stream, self.epoch = stream, epoch
        self.send(sync=pb.Sync(generation=generation, **fields))
        reports = self.tick()
        if reports and reports[0].ping:
            self.send(pong=reports[0].ping)
        return reports

    def dispatch(self, numbers, job=None, *, background=False, stream=None, epoch=None, **detail):
        count = len(numbers := list(numbers))
        dispatch = pb.Dispatch(
            specs=[(job or Job()).SerializeToString()],
            background=background,
            number=numbers,
            spec=[0] * count,
            job=["app/job"] * count,
            params=[""] * count,
            uid=[7] * count,
            at=[WALL] * count,
            details=[pb.Assignment(row=row, **detail) for row in range(count if detail else 0)],
        )
        self.send(stream, epoch, dispatch=dispatch)

    def start_all(self, lane=0):
        return list(iter(lambda: self.core.start(self.now, lane), None))

    def finish(self, tasks, *ending):
        for task in tasks:
            self.core.end(task, self.now, *ending)

    def tick(self, after=0):
        self.now += after
        return self.core.tick(self.now, WALL + self.now)

    def outcomes(self, after=0):
        return outcomes(self.tick(after))

    @property
    def capacity(self):
        return self.core.slots.capacity(self.core.slots.foreground)


def outcomes(reports):
    return {n: o for r in reports for n, o in zip(r.results.number, r.results.outcome, strict=True)}


def numbers(tasks):
    return [task.number for task in tasks]


@pytest.fixture
def holder():
    return Holder()


def test_a_task_is_reported_with_its_start_and_duration(holder):
    holder.dispatch([1])
    [task] = holder.start_all()
    holder.now += 30
    holder.finish([task])
    [report] = holder.tick()
    assert (report.epoch, report.batch, report.time) == (1, 1, WALL + 1030)
    assert (report.results.started, report.results.duration) == ([WALL + 1000], [30])
    assert not report.started.number


def test_an_assignment_is_ignored_while_queued_running_or_unacknowledged():
    holder = Holder(1)
    holder.dispatch([1, 2, 3])
    holder.finish(holder.start_all())
    running = holder.start_all()
    holder.tick()
    holder.sync("b", 2, open=[1, 2, 3, 4])
    holder.dispatch([1, 2, 3, 4])
    started = []
    while running:
        holder.finish(running)
        started += numbers(running := holder.start_all())
    assert started == [3, 4]


def test_unacknowledged_reports_are_sent_again_after_status_and_without_a_time(holder):
    for number in (1, 2):
        holder.dispatch([number])
        holder.finish(holder.start_all())
        holder.tick()
    holder.send(ack=1)
    opening, again = holder.sync("b", 2, open=[2])
    assert opening.ping and opening.status.pool_size == 4 and not opening.time
    assert (again.epoch, again.batch, again.time, again.results.number) == (2, 2, 0, [2])
    holder.send(ack=2)
    assert holder.core.ledger.settled and not holder.core.ledger.held


def test_only_the_current_stream_and_epoch_are_listened_to(holder):
    holder.sync("b", 5)
    holder.send("a", 4, sync=pb.Sync(generation="g"))
    holder.dispatch([1], stream="a", epoch=4)
    holder.dispatch([2], stream="a", epoch=5)
    holder.dispatch([3], stream="b", epoch=4)
    holder.dispatch([4])
    assert numbers(holder.start_all()) == [4]


def test_a_frozen_agent_starts_nothing_on_an_old_answer(holder):
    ping = holder.tick(500)[0].ping
    holder.dispatch([1, 2])
    holder.now += rules.PERMIT_MS
    holder.send(pong=ping)
    assert holder.start_all() == []
    holder.sync(open=[2])
    assert numbers(holder.start_all()) == [2]
    assert 1 not in holder.outcomes()


def test_running_work_outlives_the_stream(holder):
    holder.dispatch([1])
    tasks = holder.start_all()
    holder.core.detach("a")
    holder.now += 60_000
    holder.finish(tasks)
    assert holder.tick() == []
    assert outcomes(holder.sync("b", 2, open=[1])) == {1: SUCCEEDED}


def test_sync_stops_only_the_grid_tasks_that_it_does_not_name(holder):
    holder.dispatch([1])
    holder.dispatch([2, 3], grid=True)
    holder.start_all()
    holder.sync("b", 2, open=[3])
    assert numbers(holder.core.take_stopped()) == [2]


def test_a_new_generation_disowns_what_runs_and_may_reuse_its_numbers():
    holder = Holder(2)
    holder.sync(epoch=9)
    holder.dispatch([1, 2, 3])
    old = holder.start_all()
    holder.finish(old[1:])
    assert outcomes(holder.sync("b", 1, "restored", open=[1])) == {}
    holder.dispatch([1])
    new = holder.start_all()
    holder.finish(old[:1])
    assert holder.outcomes() == {}
    holder.send("a", 9, sync=pb.Sync(generation="g"))
    holder.finish(new)
    assert holder.outcomes() == {1: SUCCEEDED}


def test_recall_and_cancel_of_queued_running_and_unknown_assignments():
    holder = Holder(2)
    holder.dispatch([1, 2, 3, 4])
    running = holder.start_all()
    holder.send(recall=[1, 3, 8], cancel=[2, 4, 9])
    assert holder.outcomes() == {3: RETURNED, 8: RETURNED, 4: CANCELLED, 9: CANCELLED}
    assert numbers(holder.core.take_stopped()) == [2]
    holder.dispatch([3, 4, 8, 9])
    holder.finish(running)
    assert holder.start_all() == []
    assert holder.outcomes() == {1: SUCCEEDED, 2: CANCELLED}


def test_a_thread_past_its_timeout_lingers_and_keeps_its_slot():
    holder = Holder(1)
    holder.dispatch([1], Job(timeout=Duration(seconds=1)))
    tasks = holder.start_all()
    assert holder.tick(60)[0].started.number == [1]
    holder.tick(940)
    assert holder.core.take_stopped() == tasks
    tasks[0].open_log().write(b"working")
    [report] = holder.tick(rules.LINGER_MS)
    assert report.results.has_output == [False]
    assert report.results.notes[0].lingering and report.results.notes[0].reason == "timed out after 1s"
    holder.send(ack=report.batch)
    holder.dispatch([1, 2])
    assert holder.start_all() == []
    holder.finish(tasks)
    assert holder.outcomes() == {1: pb.OUTCOME_TIMED_OUT}
    assert numbers(holder.start_all()) == [2]


def test_a_gate_lets_only_urgent_and_forced_tasks_through_and_a_drain_none(holder):
    holder.dispatch([1])
    holder.core.configure(pb.Gate(new_jobs=NEW_JOBS_QUEUE, except_priority=5), 4)
    holder.dispatch([2], Job(priority=4))
    holder.dispatch([3], Job(priority=5))
    holder.dispatch([4], forced=True)
    assert numbers(holder.start_all()) == [3, 4]
    holder.core.configure(pb.Gate(drained=True), 4)
    holder.dispatch([5], forced=True)
    reports = holder.tick()
    assert outcomes(reports) == {1: RETURNED, 2: RETURNED, 5: RETURNED}
    assert reports[-1].status.gate.drained


def test_a_task_is_not_started_after_its_deadline(holder):
    holder.dispatch([1], start_by=WALL + holder.now + 10)
    holder.dispatch([2], start_by=WALL + holder.now + 11)
    holder.now += 11
    assert numbers(holder.start_all()) == [2]
    assert holder.outcomes() == {1: RETURNED}


def test_kept_values_are_reported_again_until_released(holder):
    holder.dispatch([1, 2, 3], collect=True, keep=True)
    holder.finish(holder.start_all(), Ending(value="42"))
    holder.send(ack=holder.tick()[0].batch, release=[1])
    report = holder.sync("b", 2, kept=[1, 2])[-1]
    assert [(note.number, note.value) for note in report.results.notes] == [(2, "42")]
    assert list(holder.core.ledger.kept) == [2]


def test_a_value_whose_report_never_arrived_stays_kept(holder):
    holder.dispatch([1], collect=True, keep=True)
    holder.finish(holder.start_all(), Ending(value="42"))
    holder.tick()
    holder.send("b", 2, ack=holder.sync("b", 2, open=[1])[-1].batch)
    assert holder.sync("c", 3, kept=[1])[-1].results.notes[0].value == "42"


def test_a_reducer_gets_the_pieces_since_the_last_first(holder):
    for level, first in (("old", True), ("a", True), ("b", False)):
        holder.send(feed=pb.Feed(number=1, first=first, level=level))
    holder.dispatch([1], fed=True)
    assert [feed.level for feed in holder.start_all()[0].feeds] == ["a", "b"]


def test_a_map_waits_for_acknowledgements_and_precedes_its_result(holder):
    holder.dispatch([1], grid=True, may_map=True)
    [task] = holder.start_all()
    piece = pb.Mapped(number=1, items=["x" * (ledger.UNACKNOWLEDGED_PIECE_BYTES // 2)])
    assert [holder.core.offer(task, piece) for _ in range(3)] == [True, True, False]
    holder.send(ack=holder.tick()[0].batch)
    assert holder.core.offer(task, piece)
    holder.finish([task])
    assert [(len(r.mapped), len(r.results.number)) for r in holder.tick()] == [(1, 0), (0, 1)]


def test_large_values_are_spread_over_reports_and_only_the_last_has_a_time(holder):
    holder.dispatch([1, 2, 3], collect=True)
    holder.finish(holder.start_all(), Ending(value="1" * ledger.REPORT_BYTES))
    assert [(r.batch, bool(r.time)) for r in holder.tick()] == [(1, False), (2, False), (3, True)]


def test_shutting_down_waits_for_what_the_holder_had_already_decided():
    holder = Holder(1)
    holder.dispatch([1, 2])
    holder.start_all()
    holder.core.shut_down(holder.now)
    holder.dispatch([3])
    holder.core.abandon(holder.now)
    [report] = holder.tick()
    assert report.status.stopping
    assert outcomes([report]) == {1: pb.OUTCOME_LOST, 2: RETURNED, 3: RETURNED}
    holder.send(ack=report.batch, pong=report.ping)
    assert not holder.core.parted
    holder.send(pong=holder.tick(rules.LAST_DISPATCH_MS)[0].ping)
    assert holder.core.parted


@pytest.mark.parametrize(("size", "share"), [(1, 1), (2, 1), (8, 7), (128, 112)])
def test_background_leaves_the_last_eighth(size, share):
    holder = Holder(size)
    holder.dispatch(range(1, 200), background=True)
    assert len(holder.start_all()) == share
    holder.dispatch(range(200, 400))
    assert len(holder.start_all()) == size - share


def test_foreground_goes_first_in_any_lane():
    holder = Holder(1)
    holder.dispatch([1], background=True)
    holder.dispatch([2], Job(handler="1"))
    assert holder.start_all(0) == []
    assert numbers(holder.start_all(1)) == [2]


def test_a_busy_lane_does_not_starve_another_nor_a_stuck_one_block_it(holder):
    holder.dispatch([1], Job(handler="1"))
    holder.dispatch(range(2, 20))
    assert numbers(holder.start_all(0)) == [2, 3, 4]
    assert numbers(holder.start_all(1)) == [1]


def test_quick_work_widens_the_window_in_two_rounds_and_idleness_keeps_it():
    holder, number = Holder(128), 1
    for _ in range(2):
        holder.dispatch(range(number, number := number + holder.capacity))
        while task := holder.core.start(holder.now):
            holder.now += 0.003
            holder.finish([task])
    assert holder.tick()[-1].status.capacity == 128 + window.WIDEST
    for trickle in range(number, number + 500):
        holder.dispatch([trickle])
        holder.now += 1
        holder.finish(holder.start_all())
        holder.start_all()
        assert not any(report.HasField("status") for report in holder.tick(10))


@pytest.mark.parametrize(
    ("ended", "queued", "pause"),
    [
        (10, 0, cadence.SHORTEST_MS),
        (1000, 1000, cadence.SHORTEST_MS),
        (10, 60, 15),
        (0, 100, cadence.LONGEST_MS),
    ],
)
def test_reports_are_further_apart_only_while_there_is_work_in_hand(ended, queued, pause):
    reports = cadence.Cadence()
    reports.reported(0, 5, 0)
    reports.reported(10, 5 + ended, queued)
    assert reports.next == 10 + pause


def test_a_stall_hands_back_all_but_the_pool(holder):
    holder.core.slots.foreground.window.size = 1000
    holder.dispatch(range(1, 1001))
    holder.start_all()
    reports = holder.tick(window.LONG_SPELL_MS)
    assert outcomes(reports) == dict.fromkeys(range(5, 1001), RETURNED)
    assert holder.capacity == 4


def test_foreground_capacity_leaves_out_what_long_background_tasks_hold():
    holder = Holder(8)
    holder.dispatch(range(1, 8), background=True)
    background = holder.start_all()
    holder.dispatch(range(10, 18))
    holder.start_all()
    assert len(holder.outcomes(window.LONG_SPELL_MS)) == 7
    assert holder.capacity == 1
    holder.finish(background)
    assert holder.tick()[-1].status.capacity == 8


@pytest.mark.parametrize("seed", range(20))
def test_each_assignment_starts_at_most_once_and_is_answered_whatever_happens(seed):
    choose, holder = random.Random(seed), Holder(5)
    unanswered, running, started, number = {}, [], [], 0

    def take(reports):
        for report in reports:
            if choose.random() < 0.2:
                return False
            for answered in report.results.number:
                unanswered.pop(answered, None)
            holder.send(ack=report.batch, pong=report.ping)
        return True

    for step in range(600):
        action = choose.random() if step < 300 else choose.uniform(0.3, 1)
        if action < 0.25:
            number += 1
            unanswered[number] = Job(handler=str(choose.choice(LANES)))
            holder.dispatch([number], unanswered[number], background=choose.random() < 0.3)
        elif action < 0.3 and unanswered:
            holder.send(**{choose.choice(["recall", "cancel"]): [choose.choice(list(unanswered))]})
        elif action < 0.6:
            running += (fresh := holder.start_all(choose.choice(LANES)))
            started += numbers(fresh)
            assert len(running) <= 5
        elif action < 0.85 and running:
            holder.finish([running.pop(choose.randrange(len(running)))])
        else:
            reports = holder.tick(choose.randrange(60))
            while not take(reports):
                reports = holder.sync(f"stream {step}", holder.epoch + 1, open=unanswered)
                for again, job in unanswered.items():
                    holder.dispatch([again], job)
    assert len(started) == len(set(started)) > 20
    assert not unanswered
