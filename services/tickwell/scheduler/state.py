"""All that a holder knows during one term of the role. The modules beside it are its rules.

They change it as they decide, and note in `changes` what must be journaled. If that commit fails, the term is
over and the state is thrown away, so nothing that was not committed is ever acted on.
"""

from collections import defaultdict, deque
from typing import NamedTuple

from tickwell.internal.v1 import journal_pb2
from tickwell.scheduler.catalog import Catalog
from tickwell.scheduler.fleet import Agent, Mail
from tickwell.scheduler.jobs import NEVER, Job
from tickwell.scheduler.lanes import App, Lane
from tickwell.scheduler.runs import Fan, Piece, Run, RunState, Task
from tickwell.scheduler.timers import Timers

# uid, at, seq, state, agent, lateness, duration, has_output: a row of FinishedRuns.
Finished = tuple[int, int, int, int, Agent | None, int, int, bool]


class Changes:
    """What one step has changed."""

    def __init__(self) -> None:
        self.progress: list[Job] = []
        self.runs: dict[Task, None] = {}  # runs and pieces, journaled as they stand when the step ends
        self.finished: list[Finished] = []
        self.entry = journal_pb2.Entry()  # the rarer rows go straight into it


class Verdict(NamedTuple):
    """A queued task that placement found cannot run."""

    task: Task
    state: RunState
    reason: str


class State:
    def __init__(self, catalog: Catalog, name: str, generation: str, epoch: int) -> None:
        self.catalog = catalog
        self.name = name
        self.generation = generation
        self.epoch = epoch

        self.now = 0  # the wall clock
        self.mono = 0
        self.awake = 0  # ms for which this holder could have heard from an agent
        self.settling = False  # agents may not have found this scheduler yet
        self.leaving = False  # the role is about to move, so no grid begins
        self.counters = journal_pb2.Counters(next_seq=1, next_number=1)
        self.changes = Changes()

        self.timers: Timers[Job] = Timers()
        self.stale_timers = 0
        self.unarmed: deque[Job] = deque()  # their next occurrence has yet to be worked out
        self.freed: list[Job] = []  # a slot came free, and something waits for it
        self.holding_until = 0  # until then, some occurrence is held back for want of a slot
        self.retries: Timers[Task] = Timers()  # by `mono`

        self.open: dict[Run, None] = {}
        self.fans: dict[Fan, None] = {}
        self.stirred: dict[Fan, None] = {}  # something happened that may let them move on
        self.queueing: dict[Job, None] = {}  # those with waiting runs
        self.params_bytes = 0
        self.receipts: dict[tuple[int, str], journal_pb2.Receipt] = {}  # oldest first

        self.agents: dict[str, Agent] = {}
        self.drained: set[str] = set()  # as the agents have been marked
        self.fleet = object()  # replaced whenever lanes must be judged again
        self.busy: dict[App, dict[Lane, None]] = {}  # the lanes that are not empty
        self.unplaced = False  # another step would place more
        self.mail: defaultdict[Agent, Mail] = defaultdict(Mail)

    def enqueue(self, task: Task, lane: Lane, *, front: bool = False) -> None:
        task.lane = lane
        queue = lane.queue
        if not queue:
            self.busy.setdefault(lane.app, {})[lane] = None
        if front:
            queue.appendleft(task)
        else:
            queue.append(task)

    def unassign(self, task: Task) -> None:
        """Closes the assignment of a task that has been taken out of its agent's `tasks`."""
        lane, agent = task.lane, task.agent
        assert lane is not None and agent is not None
        lane.app.running -= 1
        if lane.background:
            agent.background -= 1
        task.number = 0
        task.lane = None

    def set_timer(self, job: Job, wake: int) -> None:
        if job.wake != wake:
            if job.wake:
                self.stale_timers += 1
            if wake == NEVER:
                job.wake = 0
            else:
                job.wake = wake
                self.timers.add(wake, job)

    def run_of(self, task: Task) -> Run:
        if isinstance(task, Piece):
            return task.fan.run
        assert isinstance(task, Run)
        return task
