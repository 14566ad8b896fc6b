"""Results, errors and logs on their way to a broker: bounded, batched, and sent again until stored."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable

from tickwell.agent.loops import call_on
from tickwell.agent.task import DONE, Ending, Task
from tickwell.internal.v1.dispatch_pb2 import OUTCOME_CANCELLED
from tickwell.internal.v1.uplink_pb2 import Output
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, PermissionDenied, TickwellError

log = logging.getLogger(__name__)

BATCH_OUTPUTS = 5000
BATCH_BYTES = 2 * limits.MIB
BATCH_SECONDS = 0.02
FLUSH_SECONDS = 0.2
RETRY_SECONDS = 0.25
# What a waiting Output costs besides its contents.
OVERHEAD_BYTES = 600


class Outputs:
    """`finish` and `log_written` are called from any thread; the rest on the links' loop."""

    def __init__(self) -> None:
        self.dropped = 0
        self._loop = asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._unsent: deque[tuple[Output, int]] = deque()
        self._bytes = 0
        self._unflushed: list[Task] = []
        self._arrived = asyncio.Event()

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def finish(self, task: Task, ending: Ending) -> Ending:
        detail = task.detail
        if task.stop:
            # Nobody looks at the items of a million cancelled tasks.
            failed = task.stop != OUTCOME_CANCELLED
            result, error = "", task.stop_reason if failed else ""
        else:
            failed = ending.outcome != DONE.outcome
            result, error = "" if detail.quiet else ending.value, ending.error
        item = detail.item if failed or not detail.quiet else ""
        if not (result or error or item or (task.log and task.log.used)):
            return ending
        with self._lock:
            piece, data = task.log.close() if task.log else (0, b"")
            sent = self._add(
                task, Output(piece=piece, log=data, last=True, result=result, item=item, error=error)
            )
        return Ending(ending.outcome, ending.reason, ending.value, ending.error, sent)

    def log_written(self, task: Task) -> None:
        with self._lock:
            self._unflushed.append(task)
            if len(self._unflushed) == 1:
                call_on(self._loop, lambda: self._loop.call_later(FLUSH_SECONDS, self.flush))

    def flush(self) -> None:
        """Queues what running tasks have logged."""
        with self._lock:
            tasks, self._unflushed = self._unflushed, []
            for task in tasks:
                piece, data = task.open_log().take()
                if data:
                    self._add(task, Output(piece=piece, log=data))

    async def deliver(self, put: Callable[[list[Output]], Awaitable[None]]) -> None:
        """Runs for ever."""
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while batch := self._next_batch():
                try:
                    await put(batch)
                except (InvalidArgument, PermissionDenied) as error:
                    log.warning("the broker refused %d outputs: %s", len(batch), error)
                    self.dropped += len(batch)
                except TickwellError as error:
                    log.debug("cannot store outputs yet: %s", error)
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                with self._lock:
                    self._bytes -= sum(self._unsent.popleft()[1] for _ in batch)
                if 1 < len(self._unsent) < BATCH_OUTPUTS and self._bytes < BATCH_BYTES:
                    await asyncio.sleep(BATCH_SECONDS)

    def _add(self, task: Task, output: Output) -> bool:
        size, detail = output.ByteSize() + OVERHEAD_BYTES, task.detail
        # A grid's million tracebacks must leave room for other jobs' results.
        if self._bytes + size > limits.UNSENT_OUTPUT_BYTES // (2 if detail.quiet else 1):
            self.dropped += 1
            if self.dropped.bit_count() == 1:
                log.warning(
                    "dropped %d outputs so far, since no broker stores them fast enough", self.dropped
                )
            return False
        output.uid, output.at, output.seq, output.task = task.uid, task.at, detail.seq, detail.task
        output.attempt, output.task_attempt = detail.attempt or 1, detail.task_attempt or 1
        self._unsent.append((output, size))
        self._bytes += size
        if len(self._unsent) == 1:
            call_on(self._loop, self._arrived.set)
        return True

    def _next_batch(self) -> list[Output]:
        batch: list[Output] = []
        room = BATCH_BYTES
        with self._lock:
            for output, size in self._unsent:
                if room <= 0 or len(batch) == BATCH_OUTPUTS:
                    break
                batch.append(output)
                room -= size - OVERHEAD_BYTES
        return batch
