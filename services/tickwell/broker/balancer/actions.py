"""Carries out what activations owe: a record in history, a run, a notification.

Each is done only once the store has it, and is struck off afterwards, so a crash may repeat it but never
loses it. Its key comes from the flow, the server and the start, which makes a repeat do nothing.
"""

import asyncio
import hashlib
import logging
from typing import TYPE_CHECKING

from tickwell.broker.balancer.ledger import Ledger
from tickwell.broker.balancer.post import Post
from tickwell.broker.catalog import no_such_job
from tickwell.internal.v1.control_pb2 import OpenRunsRequest
from tickwell.internal.v1.directory_pb2 import FlowState, Owed
from tickwell.model import limits
from tickwell.model.errors import DeadlineExceeded, LimitExceeded, TickwellError, Unavailable
from tickwell.model.times import now_ms, to_timestamp
from tickwell.rpc.tasks import first
from tickwell.v1.alert_pb2 import Alert
from tickwell.v1.flow_pb2 import Activation
from tickwell.v1.job_pb2 import ALERT_KIND_FLOW
from tickwell.v1.run_pb2 import TRIGGER_FLOW

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

_KINDS = ("record", "run_job", "notify")
_AT_ONCE = 8
# The scheduler remembers a request id for only so long.
_RUN_WITHIN_MS = limits.RECEIPT_MS - 60_000


def _activation(server: str, state: FlowState) -> Activation:
    ended_at = to_timestamp(state.ended_at) if state.ended_at else None
    started_at = to_timestamp(state.started_at)
    return Activation(server=server, started_at=started_at, ended_at=ended_at, values=state.values)


def _kind(owed: Owed) -> str:
    return "run_job" if owed.run_job else "notify" if owed.notify else "record"


class Actions:
    """Each kind has its own workers, so that a missing scheduler holds up no notification."""

    def __init__(self, broker: "Broker", ledger: Ledger) -> None:
        self._broker = broker
        self._ledger = ledger
        self._queues: dict[str, asyncio.Queue[Post]] = {kind: asyncio.Queue() for kind in _KINDS}
        # Queued or in hand. It bounds the queues, and keeps one server's actions of a kind in order.
        self._taken: set[tuple[str, Post]] = set()

    def notice(self, post: Post) -> None:
        for kind in {_kind(owed) for owed in post.stored.owed}:
            if (kind, post) not in self._taken:
                self._taken.add((kind, post))
                self._queues[kind].put_nowait(post)

    async def run(self) -> None:
        await first(*map(self._work, _KINDS * _AT_ONCE))

    async def _work(self, kind: str) -> None:
        queue = self._queues[kind]
        while True:
            post = await queue.get()
            while owed := self._next(kind, post):
                if not await self._attempt(post, owed):
                    await asyncio.sleep(1)
                    queue.put_nowait(post)
                    break
                if owed in post.state.owed:
                    post.state.owed.remove(owed)
                self._ledger.save(post)
            else:
                self._taken.remove((kind, post))

    def _next(self, kind: str, post: Post) -> Owed | None:
        if self._ledger.posts.get(post.name) is not post:
            return None
        return next((o for o in post.stored.owed if _kind(o) == kind and o in post.state.owed), None)

    async def _attempt(self, post: Post, owed: Owed) -> bool:
        """False if it is worth trying again."""
        kind = _kind(owed)
        try:
            await self._do(post.name, owed)
        except TickwellError as error:
            final = kind == "run_job" and not isinstance(error, Unavailable | LimitExceeded)
            post.note_fault(owed.flow, f"{kind} {'failed' if final else 'is waiting'}: {error}", now_ms())
            return final
        except Exception:
            log.exception("flow %s on %s: %s failed, and is given up", owed.flow, post.name, kind)
            post.note_fault(owed.flow, f"{kind} failed: the broker's log has the cause", now_ms())
            return True
        if post.faults.get(owed.flow, "").startswith(kind):
            del post.faults[owed.flow]
        return True

    async def _do(self, server: str, owed: Owed) -> None:
        broker, state = self._broker, owed.state
        key = "flow-" + hashlib.sha256(f"{owed.flow}/{server}/{state.started_at}".encode()).hexdigest()[:32]
        if owed.run_job:
            if now_ms() - state.started_at > _RUN_WITHIN_MS:
                raise DeadlineExceeded("no scheduler confirmed the run within an hour")
            stored = broker.catalog.job(owed.run_job)
            if stored is None:
                raise no_such_job(owed.run_job, "")
            request = OpenRunsRequest(uid=stored.uid, trigger=TRIGGER_FLOW, server=server, request_id=key)
            await broker.holder.call("OpenRuns", request)
        elif owed.notify:
            alert = Alert(kind=ALERT_KIND_FLOW, time=to_timestamp(state.started_at), message=owed.message)
            await broker.alerts.notify(list(owed.notify), alert, key)
        else:
            await broker.history.record_activation(owed.flow, _activation(server, state))
