"""Pages of runs: open ones from the scheduler, then finished ones from history.

The first page fixes a position in the journal. The list's first part is the runs that had not ended by then,
wherever they are found now, and its second part is those that had. So a run that ends between two pages
neither vanishes nor shows twice.
"""

from dataclasses import replace
from typing import NamedTuple

from tickwell.broker import paging
from tickwell.broker.api.scope import narrow
from tickwell.broker.catalog import no_such_job
from tickwell.broker.context import Broker
from tickwell.broker.history.search import Search
from tickwell.internal.v1.control_pb2 import ListLiveRunsRequest, LiveRuns
from tickwell.internal.v1.journal_pb2 import RunKey
from tickwell.model import limits, runs
from tickwell.model.errors import InvalidArgument, Unavailable
from tickwell.model.runs import RunId
from tickwell.model.times import timestamp_ms
from tickwell.store.journal import run_key
from tickwell.v1.run_pb2 import Run, RunState
from tickwell.v1.run_service_pb2 import ListRunsRequest, ListRunsResponse

_HOLDER_SECONDS = 1.5
_HISTORY_SECONDS = 2.0


class _Cursor(NamedTuple):
    in_open: bool
    position: int | None  # None on the first page, and if no scheduler answered it
    after: RunId | None

    def token(self) -> str:
        return paging.to_token(
            f"{self.in_open:d} {'' if self.position is None else self.position} {self.after or ''}"
        )

    @classmethod
    def parse(cls, token: str) -> "_Cursor":
        try:
            in_open, position, after = (paging.from_token(token) or "1  ").split(" ")
            if position and not 0 <= int(position) < 1 << 62:
                raise ValueError
            return cls(
                in_open == "1", int(position) if position else None, RunId.parse(after) if after else None
            )
        except (ValueError, InvalidArgument):
            raise paging.bad_token(token) from None


async def list_runs(broker: Broker, request: ListRunsRequest) -> ListRunsResponse:
    search, cursor = await _search_of(broker, request), _Cursor.parse(request.page_token)
    page, response = _Page(search.limit), ListRunsResponse()
    if cursor.in_open:
        position = await _add_open(broker, search, cursor, page, response)
        cursor = _Cursor(page.more, position, page.last if page.more else None)
    if not page.more and not (search.states and set(search.states) <= runs.OPEN):
        search = replace(search, limit=page.size - len(page.runs) + 1, after=cursor.after)
        if cursor.position is not None:
            search = replace(search, until_position=cursor.position)
        answer, shown = await broker.history.search(search), len(page.runs)
        page.add([finished.run for finished in answer.runs], more=answer.cut)
        cursor = cursor._replace(after=page.last if len(page.runs) > shown else cursor.after)
        response.warnings.extend(await broker.history.gaps(search.since))
    response.runs.extend(page.runs)
    response.next_page_token = cursor.token() if page.more else ""
    return response


class _Page:
    def __init__(self, size: int) -> None:
        self.size, self.more = size, False
        self.runs: list[Run] = []
        self._room = limits.PAGE_BYTES

    @property
    def last(self) -> RunId:
        return RunId.parse(self.runs[-1].id)

    def add(self, found: list[Run], *, more: bool) -> None:
        self.more = more
        for run in found:
            self._room -= run.ByteSize()
            if len(self.runs) == self.size or (self._room < 0 and self.runs):
                self.more = True
                return
            self.runs.append(run)


async def _search_of(broker: Broker, request: ListRunsRequest) -> Search:
    job, apps = narrow(request.job, request.app)
    for state in request.states:
        if state not in RunState.values()[1:]:
            raise InvalidArgument(
                f"{state} is not a run's state; use one of RunState's values", field="states"
            )
    if job and broker.catalog.job(job) is None:
        await broker.catalog.fresh()
    stored = broker.catalog.job(job)
    if job and stored is None:
        raise no_such_job(job)
    return Search(
        limit=paging.page_size(request.page_size),
        apps=apps or None,
        uid=stored.uid if stored else 0,
        states=list(request.states),
        since=min(max(timestamp_ms(request.since), 0), 1 << 62),
    )


async def _add_open(
    broker: Broker, search: Search, cursor: _Cursor, page: _Page, response: ListRunsResponse
) -> int | None:
    """Returns the position that divides the list."""
    states = [RunState.ValueType(state) for state in search.states if state in runs.OPEN]
    wanted = bool(states or not search.states)
    request = ListLiveRunsRequest(
        uid=search.uid,
        apps=search.apps,
        states=states,
        since=search.since,
        after=run_key(cursor.after) if cursor.after else None,
        limit=page.size + 1,
    )
    if not wanted:
        request = ListLiveRunsRequest(run=RunKey(uid=(1 << 63) - 1))  # no run, for the position alone
    try:
        patience = _HOLDER_SECONDS if broker.holder.member else 0
        live: LiveRuns = await broker.holder.call("ListLiveRuns", request, patience=patience)
    except Unavailable as error:
        if wanted:
            response.warnings.append(f"open runs are left out: {error.message}")
        return cursor.position
    found, more = list(live.runs), False
    if states and len(states) == len(search.states):
        page.add(found, more=False)
        return live.position
    if not await broker.history.progress.reached(live.position, _HISTORY_SECONDS):
        response.warnings.append(
            "history is behind, so runs that ended lately are left out; see `tickwell status`"
        )
    if cursor.position is not None and cursor.position < live.position:
        since = replace(search, after_position=cursor.position, until_position=live.position)
        ended = await broker.history.search(replace(since, limit=page.size + 1, after=cursor.after))
        found = sorted([*found, *(finished.run for finished in ended.runs)], key=_age, reverse=True)
        if more := ended.cut:
            found = [run for run in found if _age(run) >= _age(ended.runs[-1].run)]
    page.add(found, more=more)
    return live.position if cursor.position is None else cursor.position


def _age(run: Run) -> tuple[int, int, int]:
    uid, at, seq = RunId.parse(run.id)
    return at, uid, seq
