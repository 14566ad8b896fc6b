"""Turns a step's mail into the messages that agents are sent once the step is committed."""

from collections.abc import Iterator

from tickwell.internal.v1.dispatch_pb2 import Dispatch, SchedulerMessage
from tickwell.model.limits import MIB
from tickwell.scheduler.fleet import Agent, Link, Mail
from tickwell.scheduler.runs import REDUCE, TASKS, Fan, Piece, Task
from tickwell.scheduler.state import State

MESSAGE_BYTES = MIB
FEED_ROWS = 20_000


def post(state: State) -> list[tuple[Link, SchedulerMessage]]:
    posted = []
    for agent, mail in state.mail.items():
        if agent.link is not None:  # one that has none is told everything when it attaches
            for message in _messages(state, agent, mail):
                message.epoch = state.epoch
                posted.append((agent.link, message))
    state.mail.clear()
    return posted


def _messages(state: State, agent: Agent, mail: Mail) -> list[SchedulerMessage]:
    messages = [_sync(state, agent, mail)] if mail.sync else []
    for tasks in filter(None, mail.tasks):
        for task in tasks:
            if task.detail is not None and isinstance(task, Piece) and task.stage == REDUCE:
                messages += _feed(task.number, task.fan)
        messages += _dispatches(state, tasks)
    if not messages or mail.sync:
        messages.append(SchedulerMessage())
    last = messages[-1]
    last.recall.extend(mail.recall)
    last.cancel.extend(mail.cancel)
    last.release.extend(mail.release)
    last.ack, last.pong = mail.ack, mail.pong
    return messages


def _sync(state: State, agent: Agent, mail: Mail) -> SchedulerMessage:
    """Replaces the mail with everything that is open on the agent."""
    message = SchedulerMessage()
    message.sync.generation = state.generation
    message.sync.open.extend(agent.tasks)
    message.sync.kept.extend(agent.kept)
    mail.recall, mail.cancel, mail.tasks = [], [], ([], [])
    for number, task in agent.tasks.items():
        detail = task.detail
        if detail is not None and (detail.stop or detail.recorded or (detail.fan and detail.fan.verdict)):
            mail.cancel.append(number)
        elif not _can_describe(task):
            mail.recall.append(number)
        else:
            mail.tasks[task.lane is not None and task.lane.background].append(task)
    return message


def _can_describe(task: Task) -> bool:
    """If not, an agent that has not started the task hands it back."""
    if isinstance(task, Piece):
        return task.stage != REDUCE or not task.fan.uncollected()
    return bool(task.job.record)


def _dispatches(state: State, tasks: list[Task]) -> Iterator[SchedulerMessage]:
    jobs = [task.job for task in tasks]
    wires = [job.policy.wire + job.action for job in jobs]
    names = [job.key for job in jobs]
    params = [job.params for job in jobs]
    lane = tasks[0].lane
    assert lane is not None
    detailed = [
        (row, task)
        for row, task in enumerate(tasks)
        if task.detail is not None or task.lane.route.deadline  # type: ignore[union-attr]
    ]
    size = 0
    for row, task in detailed:
        if isinstance(task, Piece):
            wires[row], names[row], params[row] = task.fan.wire, task.fan.key, task.fan.params
            size += len(task.item)
        if task.detail is not None and task.detail.params is not None:
            params[row] = task.detail.params
    specs = {wire: index for index, wire in enumerate(dict.fromkeys(wires))}
    size += sum(map(len, specs)) + sum(map(len, params)) + 100 * len(tasks)
    if size > MESSAGE_BYTES and len(tasks) > 1:
        yield from _dispatches(state, tasks[: len(tasks) // 2])
        yield from _dispatches(state, tasks[len(tasks) // 2 :])
        return
    message = SchedulerMessage()
    dispatch = message.dispatch
    dispatch.background = lane.background
    dispatch.specs.extend(specs)
    dispatch.spec.extend([specs[wire] for wire in wires])
    dispatch.number.extend([task.number for task in tasks])
    dispatch.job.extend(names)
    dispatch.params.extend(params)
    dispatch.uid.extend([job.uid for job in jobs])
    dispatch.at.extend([task.at for task in tasks])
    for row, task in detailed:
        _detail(state, dispatch, row, task)
    yield message


def _detail(state: State, dispatch: Dispatch, row: int, task: Task) -> None:
    out, detail = dispatch.details.add(row=row), task.detail
    assert task.lane is not None
    deadline = task.lane.route.deadline
    if detail is not None:
        out.seq, out.attempt = detail.seq, detail.attempt
        if detail.traceparent:
            out.traceparent = detail.traceparent
        if task.lane.route.forced:
            out.forced = True
    if isinstance(task, Piece):
        fan = task.fan
        out.task, out.task_attempt, out.index, out.count = task.ordinal, task.attempt, task.index, task.count
        out.item, out.handler, out.grid = task.item, task.home.route.handler, fan.grid
        if task.stage == TASKS:
            out.may_map, out.collect, out.quiet = fan.grid, fan.reduces, task.depth > 0
            out.keep = fan.reduces and not fan.grid
        else:
            out.fed = task.stage == REDUCE
        if fan.started:
            deadline = 0
    if deadline:
        out.start_by = state.run_of(task).due + deadline


def _feed(number: int, fan: Fan) -> Iterator[SchedulerMessage]:
    message = SchedulerMessage()
    message.feed.number, message.feed.first = number, True
    yield message
    for level in fan.task_levels():
        start = 0
        while start < len(level.value):
            end = start + FEED_ROWS
            while end > start + 1 and sum(map(len, level.value[start:end])) > MESSAGE_BYTES // 2:
                end = start + (end - start) // 2
            message = SchedulerMessage()
            feed = message.feed
            feed.number, feed.level = number, level.name
            feed.index.extend(level.index[start:end])
            feed.ok.extend(level.ok[start:end])
            feed.value.extend(level.value[start:end])
            yield message
            start = end
