"""Client: AsyncClient's own code, run to its end on the caller's thread (see wire.py).

Nothing here knows what a method does. Each line borrows one, with its signature and its docstring,
and a test checks that none is missing.
"""

import copy
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from tickwell.sdk.client import AsyncClient
from tickwell.sdk.definitions import AsyncApps, AsyncCalendars, AsyncChannels, AsyncFlows
from tickwell.sdk.jobs import AsyncJobs
from tickwell.sdk.operations import AsyncAlerts, AsyncServers, AsyncTokens
from tickwell.sdk.pages import AsyncListing, Page, R
from tickwell.sdk.record import DurationLike
from tickwell.sdk.runs import AsyncRunHandle, AsyncRuns
from tickwell.sdk.wire import BlockingWire, Wire

P = ParamSpec("P")
T = TypeVar("T")


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("only the wire may be awaited, and a blocking wire never suspends")


def _walk(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield _finish(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        _finish(items.aclose())


def _settle(value: Any) -> Any:
    if isinstance(value, CoroutineType):
        value = _finish(value)
    if isinstance(value, AsyncGeneratorType):
        return _walk(value)
    if isinstance(value, AsyncListing):
        return Listing(value)
    return RunHandle(value) if isinstance(value, AsyncRunHandle) else value


@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncRunHandle] | AsyncRunHandle],
) -> "Callable[Concatenate[Any, P], RunHandle]": ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]: ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], AsyncListing[R]],
) -> "Callable[Concatenate[Any, P], Listing[R]]": ...
@overload
def _blocking(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]: ...
def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "_Twin", /, *args: Any, **keywords: Any) -> Any:
        return _settle(method(self._async, *args, **keywords))

    return call


class _Twin:
    def __init__(self, original: Any) -> None:
        self._async = original


class Listing(Generic[R]):
    """Iterate over it for every item, a page at a time. Nothing is fetched until then."""

    def __init__(self, original: AsyncListing[R]) -> None:
        self._async = original

    def page(self, size: int = 100, token: str = "") -> Page[R]:
        """One page: the first, or the one that an earlier page's `next_token` names."""
        return _finish(self._async.page(size, token))

    def pages(self) -> Generator[Page[R], None, None]:
        return _walk(self._async.pages())

    def all(self) -> list[R]:
        return _finish(self._async.all())

    def __iter__(self) -> Generator[R, None, None]:
        return _walk(aiter(self._async))

    def __bool__(self) -> bool:
        return bool(self._async)


class RunHandle:
    def __init__(self, original: AsyncRunHandle) -> None:
        self._async = original
        self.id = original.id
        self.opened = original.opened

    def __repr__(self) -> str:
        return repr(self._async)

    get = _blocking(AsyncRunHandle.get)
    watch = _blocking(AsyncRunHandle.watch)
    wait = _blocking(AsyncRunHandle.wait)
    logs = _blocking(AsyncRunHandle.logs)
    cancel = _blocking(AsyncRunHandle.cancel)
    retry = _blocking(AsyncRunHandle.retry)

    def result(self, timeout: DurationLike | None = None) -> Any:
        """Waits, and returns what the handler returned. Raises RunFailed unless the run succeeded."""
        return _finish(self._async.result(timeout))


class Jobs(_Twin):
    create = _blocking(AsyncJobs.create)
    put = _blocking(AsyncJobs.put)
    get = _blocking(AsyncJobs.get)
    list = _blocking(AsyncJobs.list)
    update = _blocking(AsyncJobs.update)
    delete = _blocking(AsyncJobs.delete)
    put_many = _blocking(AsyncJobs.put_many)
    delete_many = _blocking(AsyncJobs.delete_many)
    pause = _blocking(AsyncJobs.pause)
    resume = _blocking(AsyncJobs.resume)
    run = _blocking(AsyncJobs.run)
    backfill = _blocking(AsyncJobs.backfill)
    stats = _blocking(AsyncJobs.stats)
    recent_states = _blocking(AsyncJobs.recent_states)
    timezone = _blocking(AsyncJobs.timezone)


class Runs(_Twin):
    list = _blocking(AsyncRuns.list)
    handle = _blocking(AsyncRuns.handle)
    get = _blocking(AsyncRuns.get)
    cancel = _blocking(AsyncRuns.cancel)
    retry = _blocking(AsyncRuns.retry)
    logs = _blocking(AsyncRuns.logs)


class Apps(_Twin):
    get = _blocking(AsyncApps.get)
    list = _blocking(AsyncApps.list)
    update = _blocking(AsyncApps.update)
    delete = _blocking(AsyncApps.delete)


class Calendars(_Twin):
    put = _blocking(AsyncCalendars.put)
    list = _blocking(AsyncCalendars.list)
    delete = _blocking(AsyncCalendars.delete)


class Channels(_Twin):
    put = _blocking(AsyncChannels.put)
    list = _blocking(AsyncChannels.list)
    delete = _blocking(AsyncChannels.delete)


class Flows(_Twin):
    put = _blocking(AsyncFlows.put)
    get = _blocking(AsyncFlows.get)
    list = _blocking(AsyncFlows.list)
    delete = _blocking(AsyncFlows.delete)


class Servers(_Twin):
    list = _blocking(AsyncServers.list)
    get = _blocking(AsyncServers.get)
    drain = _blocking(AsyncServers.drain)
    resume = _blocking(AsyncServers.resume)
    promote = _blocking(AsyncServers.promote)


class Alerts(_Twin):
    list = _blocking(AsyncAlerts.list)
    test = _blocking(AsyncAlerts.test)


class Tokens(_Twin):
    create = _blocking(AsyncTokens.create)
    list = _blocking(AsyncTokens.list)
    revoke = _blocking(AsyncTokens.revoke)
    caller = _blocking(AsyncTokens.caller)
    audit = _blocking(AsyncTokens.audit)


class _OnBlockingWire(AsyncClient):
    _wire: ClassVar[Wire] = BlockingWire()


class Client:
    """Tickwell's API. Threads may share one. It connects on first use."""

    def __init__(
        self,
        broker: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        token_file: Path | str | None = None,
        tls_ca: Path | str | None = None,
        insecure: bool = False,
        timeout: DurationLike = 30,
        home: Path | str | None = None,
    ) -> None:
        """With no arguments, uses TICKWELL_BROKER and TICKWELL_TOKEN, else the local `tickwell up`."""
        self._attach(
            _OnBlockingWire(
                broker,
                token=token,
                token_file=token_file,
                tls_ca=tls_ca,
                insecure=insecure,
                timeout=timeout,
                home=home,
            )
        )

    def _attach(self, original: AsyncClient) -> None:
        self._async = original
        self.jobs = Jobs(original.jobs)
        self.runs = Runs(original.runs)
        self.apps = Apps(original.apps)
        self.calendars = Calendars(original.calendars)
        self.channels = Channels(original.channels)
        self.flows = Flows(original.flows)
        self.servers = Servers(original.servers)
        self.alerts = Alerts(original.alerts)
        self.tokens = Tokens(original.tokens)

    def with_options(self, *, token: str | None = None, timeout: DurationLike | None = None) -> Self:
        """A cheap copy with another token or timeout. It shares this client's connections: close only one."""
        twin = copy.copy(self)
        twin._attach(self._async.with_options(token=token, timeout=timeout))
        return twin

    status = _blocking(AsyncClient.status)
    apply = _blocking(AsyncClient.apply)
    backup = _blocking(AsyncClient.backup)
    restore = _blocking(AsyncClient.restore)
    close = _blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
